import type { Schema } from "../api/client";
import { State, toneOf } from "../ui/State";

type Decided = Pick<Schema<"Forecast">, "outcome" | "route" | "misses" | "detail">;

/** The API counts routes from 0, and so do its errors. */
export const routeName = (index: number) => `routes[${index}]`;

export function routeTaken({ outcome, route }: Decided): string {
  if (route != null) return routeName(route);
  return outcome === "routed" ? "default agent" : "";
}

/** Each route that a payload was tried against, and what came of it. */
export function Routing({ of }: { of: Decided }) {
  return (
    <ol class="timeline">
      {of.misses.map(({ route, why }) => (
        <li key={route} class="idle">
          <div>
            <code>{routeName(route)}</code> did not match
          </div>
          <div class="reason muted">{why}</div>
        </li>
      ))}
      <li class={toneOf(of.outcome)}>
        <div class="row">
          {routeTaken(of) && (
            <span>
              <code>{routeTaken(of)}</code> took it
            </span>
          )}
          <State of={of.outcome} pill />
        </div>
        {of.detail && <div class="reason">{of.detail}</div>}
      </li>
    </ol>
  );
}
