import type { Schema } from "../api/client";
import { dig, follow } from "../lib/json";
import { Notice } from "../ui/layout";
import { Evidence } from "../viewers/Evidence";
import { FailingOutput } from "./FailingOutput";

type Approval = Schema<"Approval">;
type Quote = Schema<"QuotedEvidence">;

export const observedIn = ({ content }: Approval, { path }: Quote) => dig(follow(content, path), "observed");

/** Evidence that a workflow copied into an approval. An agent can write the same shape, so the server has looked it up. */
export function QuotedEvidence({ approval, quote, alone }: { approval: Approval; quote: Quote; alone: boolean }) {
  const { task_id: taskId, attempt_id: attemptId } = quote;
  const observed = observedIn(approval, quote);
  const diff = dig(observed, "diff.digest");
  const isOfOtherDiff = approval.artifacts.length > 0 && !approval.artifacts.some((artifact) => artifact === diff);
  const hasFailed = (check: string) => dig(observed, `${check}.passed`) === false;
  const failed = hasFailed("check") ? "after" : hasFailed("check_before") && "before";
  return (
    <>
      {!alone && <h2 class="mono">{quote.path.join(".")}</h2>}
      {!taskId && (
        <Notice tone="warn">
          <strong>This evidence is unconfirmed, so an agent may have written it.</strong> No worker of this run has
          recorded it.
        </Notice>
      )}
      {taskId && isOfOtherDiff && (
        <Notice tone="warn">This evidence is not about any of the artifacts that are shown here.</Notice>
      )}
      {alone && failed && taskId && attemptId && (
        <FailingOutput key={attemptId} taskId={taskId} attemptId={attemptId} when={failed} />
      )}
      <Evidence
        reported={dig(follow(approval.content, quote.path), "reported")}
        observed={observed}
        origin={taskId ? <a href={`#/tasks/${taskId}`}>What the worker saw</a> : "Unconfirmed"}
      />
    </>
  );
}
