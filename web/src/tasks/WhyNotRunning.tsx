import { isStalled } from "../agents/queue";
import { useStall } from "../agents/stall";
import { StallNotice } from "../agents/StallNotice";
import type { Schema } from "../api/client";
import { useGet } from "../api/queries";
import { Notice } from "../ui/layout";
import { IdLink, Time } from "../ui/values";

export const BLOCKS: Record<Schema<"BlockKind">, string> = {
  approval: "Waiting for approval",
  review: "Being checked",
  unassigned: "No agent",
  run_at: "Scheduled",
  debounce: "Debounced",
  concurrency_key: "Behind a concurrency key",
  paused: "Paused",
  budget: "Budget spent",
  max_concurrency: "Agent at its limit",
  start_rate: "Start rate reached",
  backoff: "Backing off",
  no_runner: "No runner has the repository",
};

export function WhyNotRunning({ task }: { task: Schema<"Task"> }) {
  const { state, agent, blocked_by: block } = task;
  const unblocked = state === "ready" && !block && agent;
  const queue = useGet("/queues/{agent}", unblocked ? { path: { agent } } : null).data;
  const stall = useStall(queue);

  if (block) {
    return (
      <Notice tone="warn">
        <strong>{BLOCKS[block.kind]}:</strong> {block.detail.replace(/\.?$/, ".")}{" "}
        {block.until && (
          <>
            That ends <Time at={block.until} />.{" "}
          </>
        )}
        {block.task_id && <IdLink to="tasks" id={block.task_id} />}
        {block.kind === "approval" && task.approval_id && <a href={`#/approvals/${task.approval_id}`}>Review it</a>}
      </Notice>
    );
  }
  if (queue)
    return isStalled(queue) ? (
      stall && <StallNotice queue={queue} stall={stall} />
    ) : (
      <Notice tone="idle">Queued for the next free worker.</Notice>
    );
  if (state === "uncertain") {
    return (
      <Notice tone="warn">
        <strong>Nobody knows how far it got.</strong> Its last attempt ended without an outcome. Check what it did, and
        then resolve, retry or cancel it.
      </Notice>
    );
  }
  return task.reason ? (
    <Notice tone={state === "failed" ? "bad" : "idle"}>
      <div class="reason">{task.reason}</div>
    </Notice>
  ) : null;
}
