import type { ComponentChildren } from "preact";
import type { Options, Schema } from "../api/client";
import { useGet } from "../api/queries";
import { compact, cost, count, seconds } from "../lib/format";
import { Await, Card, Failure } from "../ui/layout";
import { State } from "../ui/State";
import { Meter, Time } from "../ui/values";
import { windowName } from "./field";

const CAPS = [
  ["cost_micros", "Cost", cost],
  ["tokens", "Tokens", compact],
  ["attempts", "Attempts", count],
  ["running_seconds", "Running time", seconds],
] as const;

function Budget({ status: { budget, used, spent, resets_at } }: { status: Schema<"BudgetStatus"> }) {
  return (
    <div class="budget">
      <div class="row">
        <strong>{windowName(budget.window_seconds)}</strong>
        {resets_at && (
          <span class="muted">
            resets <Time at={resets_at} />
          </span>
        )}
        {spent && <State of="spent" pill />}
      </div>
      {CAPS.map(([key, name, format]) => {
        const cap = budget[key];
        if (!cap) return null;
        const share = used[key] / cap;
        return (
          <div key={key} class="cap">
            <span class="muted">{name}</span>
            <span>
              {format(used[key])} of {format(cap)}
            </span>
            <Meter label={name} share={share} tone={share >= 1 ? "bad" : share >= 0.8 ? "warn" : "busy"} />
          </div>
        );
      })}
    </div>
  );
}

interface Props {
  /** Whose budgets. The tenant's, if it is empty. */
  of: Options<"get", "/budgets">["query"];
  title?: string;
  /** Without this, having no budgets shows nothing. */
  empty?: ComponentChildren;
  actions?: ComponentChildren;
}

export function BudgetList({ of, title = "Budgets", empty, actions }: Props) {
  const loaded = useGet("/budgets", { query: of });
  if (!empty && !loaded.data?.items.length) return <Failure of={loaded} />;
  return (
    <Card title={title} actions={actions}>
      <Await for={loaded}>
        {({ items }) => (items.length ? items.map((status, index) => <Budget key={index} status={status} />) : empty)}
      </Await>
    </Card>
  );
}
