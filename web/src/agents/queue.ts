import type { Reply } from "../api/client";
import { now } from "../lib/clock";

export type Queue = Reply<"get", "/queues/{agent}">;

/** A worker's poll lasts up to a minute, and is recorded up to 15 seconds late. */
const ABSENT_MS = 90_000;

export const hasWorker = ({ backlog, worker_seen_at: seen }: Queue) =>
  backlog.active > 0 || (seen != null && now() - Date.parse(seen) <= ABSENT_MS);

/** It has work that could start, and that nobody is asking for. */
export const isStalled = (queue: Queue) => queue.backlog.ready > 0 && !queue.blocked_by && !hasWorker(queue);

/** The pause or the budget that holds it. Its other limits are only a pace. */
export function holdOf({ blocked_by: block, backlog }: Queue) {
  // Attempts that are running can reserve all of a budget without having spent it.
  if (block?.kind === "budget" && !backlog.active) return { ...block, state: "budget_spent" };
  return block?.kind === "paused" ? { ...block, state: "paused" } : undefined;
}

/** A stalled queue has no state until its `stall` is known. */
export function queueState(queue: Queue, stall?: { state: string }): string | undefined {
  const hold = holdOf(queue);
  if (hold) return hold.state;
  if (isStalled(queue)) return stall?.state;
  if (queue.backlog.active) return "working";
  return queue.backlog.ready || queue.backlog.waiting ? "waiting" : "idle";
}

/** The server stops counting at 10,000. */
export const backlogCount = (n: number) => (n >= 10_000 ? "10,000+" : n.toLocaleString("en"));
