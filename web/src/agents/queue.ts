import type { Reply } from "../api/client";
import { now } from "../lib/clock";

export type Queue = Reply<"get", "/queues/{agent}">;

/** A worker's poll lasts up to a minute, and is recorded up to 15 seconds late. */
const ABSENT_MS = 90_000;

export function lacksWorker({ backlog, paused, worker_seen_at: seen }: Queue): boolean {
  return backlog.ready > 0 && backlog.active === 0 && !paused && (!seen || now() - Date.parse(seen) > ABSENT_MS);
}

export function queueState(queue: Queue): string {
  if (queue.paused) return "paused";
  if (lacksWorker(queue)) return "no_worker";
  return queue.backlog.active ? "working" : "idle";
}

/** The server stops counting at 10,000. */
export const backlogCount = (n: number) => (n >= 10_000 ? "10,000+" : n.toLocaleString("en"));
