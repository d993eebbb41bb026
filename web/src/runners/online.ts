import type { Schema } from "../api/client";
import { readAll } from "../api/queries";
import { now } from "../lib/clock";

/** Several missed reports. */
const SILENT_MS = 90_000;

export const isOnline = (runner: Schema<"Runner">, at: number) => at - Date.parse(runner.last_contact_at) <= SILENT_MS;

/** The list has no filter, so all of it is read. */
export async function onlineRunners(signal: AbortSignal) {
  return (await readAll("/runners", { signal })).filter((runner) => isOnline(runner, now()));
}
