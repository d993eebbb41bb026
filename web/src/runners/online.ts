import { api, type Schema } from "../api/client";
import { now } from "../lib/clock";

/** Several missed reports. */
const SILENT_MS = 90_000;

export const isOnline = (runner: Schema<"Runner">, at: number) => at - Date.parse(runner.last_contact_at) <= SILENT_MS;

/** The list has no filter, so all of it is read. */
export async function onlineRunners(signal: AbortSignal) {
  const online: Schema<"Runner">[] = [];
  let cursor: string | undefined;
  do {
    const page = await api.get("/runners", { query: { cursor, limit: 200 }, signal });
    online.push(...page.items.filter((runner) => isOnline(runner, now())));
    cursor = page.next_cursor ?? undefined;
  } while (cursor);
  return online;
}
