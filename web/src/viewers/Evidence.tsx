import type { ComponentChildren } from "preact";
import { asText, dig, isObject } from "../lib/json";
import { Card, Facts } from "../ui/layout";
import { State } from "../ui/State";
import { Value } from "./Value";
import { Visible } from "./Visible";

export const isRunnerResult = (result: unknown): result is Record<string, unknown> =>
  isObject(result) && "reported" in result && "observed" in result;

const shortened = (text: string) => (text.length > 300 ? `${text.slice(0, 300)}… (cut short)` : text);

/** Any worker may send any JSON as `observed`, so nothing here relies on the runner's shape. */
function Observed({ observed }: { observed: unknown }) {
  if (dig(observed, "driver") === undefined) return <Value label="Observed" value={observed} />;
  const field = (path: string) => {
    const value = dig(observed, path);
    return (
      value != null && (
        <code>
          <Visible text={shortened(asText(value))} />
        </code>
      )
    );
  };
  const check = (name: string) =>
    isObject(dig(observed, name)) && (
      <>
        <State of={dig(observed, `${name}.passed`) === true ? "passed" : "failed"} /> {field(`${name}.command`)}
      </>
    );
  const names = (path: string, nameOf: (item: unknown) => unknown = (item) => item) => {
    const items = dig(observed, path);
    return Array.isArray(items) && items.length > 0 && <Visible text={items.map(nameOf).map(asText).join(", ")} />;
  };
  const network = dig(observed, "network");
  return (
    <div class="card-body">
      <Facts
        of={{
          "Check before": check("check_before"),
          Check: check("check") || "Not run",
          "Files changed": field("diff.files_changed"),
          "Exit code": field("exit_code"),
          "Pushed to": field("published.branch"),
          "New commit": field("published.commit"),
          Runner: field("runner"),
          Driver: field("driver"),
          Version: field("runtime.version"),
          Sandboxed: dig(observed, "sandboxed") === true ? "Yes" : "No",
          Network: network === "open" ? <strong>Open to any host</strong> : network === "confined" && "Confined",
          "Hosts reached": names("hosts_reached"),
          "Hosts refused": names("hosts_refused"),
          Models: names("models", (model) => dig(model, "name")),
        }}
      />
    </div>
  );
}

interface Props {
  reported: unknown;
  observed: unknown;
  /** Whose word `observed` is. */
  origin?: ComponentChildren;
}

/** The agent's word beside what its worker saw. */
export function Evidence({ reported, observed, origin = "What the worker saw" }: Props) {
  const said = dig(reported, "output") == null ? (dig(reported, "message") ?? reported) : reported;
  return (
    <div class="pair">
      <Card title="Reported" actions={<span class="muted">The agent’s word</span>} flush>
        {said == null ? (
          <p class="card-body muted">Nothing.</p>
        ) : (
          <div class="prose">
            <Value label="Reported" value={said} />
          </div>
        )}
      </Card>
      <Card title="Observed" actions={<span class="muted">{origin}</span>} flush>
        <Observed observed={observed} />
      </Card>
    </div>
  );
}
