import type { Reply } from "../api/client";
import { now } from "../lib/clock";

export type Queue = Reply<"get", "/queues/{agent}">;

/** A worker's poll lasts up to a minute, and is recorded up to 15 seconds late. */
const ABSENT_MS = 90_000;

/** It has work that nobody is asking for. */
export function isStalled({ backlog, paused, worker_seen_at: seen }: Queue): boolean {
  return backlog.ready > 0 && backlog.active === 0 && !paused && (!seen || now() - Date.parse(seen) > ABSENT_MS);
}

/** A stalled queue has no state until its `stall` is known. */
export function queueState(queue: Queue, stall?: { state: string }): string | undefined {
  if (queue.paused) return "paused";
  if (isStalled(queue)) return stall?.state;
  return queue.backlog.active ? "working" : "idle";
}

/** The server stops counting at 10,000. */
export const backlogCount = (n: number) => (n >= 10_000 ? "10,000+" : n.toLocaleString("en"));
