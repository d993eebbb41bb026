import { useLoad } from "../api/queries";
import { Command } from "../ui/Copy";
import { Await, Card, Page } from "../ui/layout";
import { State, toneOf } from "../ui/State";
import { setUpSteps } from "./steps";

const CHANGED_BY = ["agent.", "hook.", "delivery.", "subscription.", "runner.", "tenant."];

/** What is connected, and the command that connects each thing that is not. */
export function Checklist() {
  return (
    <Card title="What is connected">
      <Await for={useLoad("steps", setUpSteps, { events: CHANGED_BY, pollMs: 5000 })}>
        {(steps) => (
          <ol class="timeline">
            {steps.map(({ title, state, text, command, href }) => (
              <li key={title} class={toneOf(state)}>
                <div class="row">
                  <a href={href}>
                    <strong>{title}</strong>
                  </a>
                  <State of={state} pill />
                </div>
                <p class="muted reason">{text}</p>
                {command && <Command text={command} />}
              </li>
            ))}
          </ol>
        )}
      </Await>
    </Card>
  );
}

export function StartPage() {
  return (
    <Page
      title="Get started"
      about={
        <>
          Run these in the folder where the server was started. Anywhere else, set <code>FENCEPOST_URL</code> and{" "}
          <code>FENCEPOST_TOKEN</code> first.
        </>
      }
    >
      <Checklist />
    </Page>
  );
}
