import { api } from "../api/client";
import { useLoad, WORK } from "../api/queries";
import { can } from "../api/session";
import type { Queue } from "./queue";

async function findQueues(names: string[], signal: AbortSignal) {
  const found = new Map<string, Queue>();
  let cursor: string | undefined;
  do {
    const page = await api.get("/queues", { query: { cursor, limit: 100 }, signal });
    for (const queue of page.items) found.set(queue.agent, queue);
    cursor = page.next_cursor ?? undefined;
  } while (cursor && !names.every((name) => found.has(name)));
  return found;
}

/** These agents' queues. Their list has no filter, so it is read by its own cursors until all have turned up. */
export function useQueues(names: string[]) {
  const key = can("tasks:read") && names.length ? names.join() : null;
  return useLoad(key, (signal) => findQueues(names, signal), { events: ["tenant.", ...WORK] });
}
