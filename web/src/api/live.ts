import { Store } from "../lib/store";
import { api, writes } from "./client";
import { follow } from "./stream";

export const connection = new Store<"connecting" | "live" | "reconnecting">("connecting");

const ANYTHING = "*";
const COALESCE_MS = 1000;

/** The types of the events that came since the last batch. */
const batches = new Store<string[]>([]);
const pending = new Set<string>();
let cooling = false;

function flush() {
  cooling = pending.size > 0;
  if (!cooling) return;
  batches.set([...pending]);
  pending.clear();
  setTimeout(flush, COALESCE_MS);
}

function note(types: string[]) {
  for (const type of types) pending.add(type);
  if (!cooling) flush();
}

writes.subscribe(() => note([ANYTHING]));

/** Calls back, at most once a second, after events whose types start with any of `prefixes`. */
export function onChange(prefixes: string[], listener: () => void): () => void {
  return batches.subscribe((types) => {
    if (types.some((type) => type === ANYTHING || prefixes.some((prefix) => type.startsWith(prefix)))) listener();
  });
}

/** Events only say what to read again. So a new connection replays nothing, and has everything read again. */
export function followEvents(): () => void {
  connection.set("connecting");
  return follow({
    open: (signal) => api.open("/events/stream", { query: { cursor: "now" }, signal }),
    // A refused read is itself an event, and must not cause the next one.
    onMessages: (messages) => note(messages.map(({ event }) => event).filter((type) => !type.startsWith("request."))),
    onConnected(connected) {
      connection.set(connected ? "live" : "reconnecting");
      if (connected) note([ANYTHING]);
    },
  });
}
