import { asText, dig, isObject } from "../lib/json";
import { Card, Facts } from "../ui/layout";
import { State } from "../ui/State";
import { Value } from "./Value";
import { Visible } from "./Visible";

export const isRunnerResult = (result: unknown) => isObject(result) && "reported" in result && "observed" in result;

/** Any worker may send any JSON as `observed`, so nothing here relies on the runner's shape. */
function Observed({ observed }: { observed: unknown }) {
  if (dig(observed, "driver") === undefined) return <Value label="Observed" value={observed} />;
  const field = (path: string) => {
    const value = dig(observed, path);
    return (
      value != null && (
        <code>
          <Visible text={asText(value).slice(0, 300)} />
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
        }}
      />
    </div>
  );
}

/** The agent's word beside what its worker saw. */
export function Evidence({ reported, observed }: { reported: unknown; observed: unknown }) {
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
      <Card title="Observed" actions={<span class="muted">What the worker saw</span>} flush>
        <Observed observed={observed} />
      </Card>
    </div>
  );
}
