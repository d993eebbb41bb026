import { useEffect, useMemo, useState } from "preact/hooks";
import { api, type Schema } from "../api/client";
import { follow } from "../api/stream";
import { linesOf, pushLine, type Row } from "../viewers/rows";

export type Entry = Schema<"LogEntry">;

const STREAMS: Entry["kind"][] = ["stdout", "stderr", "check"];
const SPOKEN: Entry["kind"][] = ["message", "tool_call", "tool_result", "file_change"];
// eslint-disable-next-line no-control-regex -- a terminal's colours and cursor movements
export const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const PAINT_MS = 100;

/** An attempt's log so far. It only grows, in place, so each entry is split into rows once. */
export class Log {
  readonly entries: Entry[] = [];
  /** What an agent said and did, without what programs printed. */
  readonly spoken: Entry[] = [];
  readonly rows: Row[] = [];
  state: "connecting" | "live" | "reconnecting" | "ended" = "connecting";
  /** Whether the last row is of a stream's line that has not ended. */
  private open = false;

  add(entry: Entry) {
    const { kind } = entry;
    this.entries.push(entry);
    if (SPOKEN.includes(kind)) this.spoken.push(entry);

    const unfinished = this.open && this.rows.at(-1)?.kind === kind ? this.rows.pop() : undefined;
    const text = ((unfinished?.text ?? "") + entry.text).replace(ESCAPES, "").replace(/\r+\n/g, "\n");
    for (const line of linesOf(text)) pushLine(this.rows, { text: line, kind, number: this.rows.length + 1 });
    this.open = STREAMS.includes(kind) && !text.endsWith("\n");
  }

  text(): string {
    return this.entries.map(({ kind, text }) => (STREAMS.includes(kind) ? text : `[${kind}] ${text}\n`)).join("");
  }
}

/** Follows an attempt's log to its end. Use it in a component that is keyed by the attempt. */
export function useLog(id?: string): Log {
  const log = useMemo(() => new Log(), []);
  const [, paint] = useState({});
  useEffect(() => {
    if (!id) return;
    let timer: ReturnType<typeof setTimeout> | undefined;
    const paintSoon = () => {
      timer ??= setTimeout(() => {
        timer = undefined;
        paint({});
      }, PAINT_MS);
    };
    const stop = follow({
      open: (signal) =>
        api.open("/attempts/{id}/logs/stream", { path: { id }, query: { after: log.entries.at(-1)?.number }, signal }),
      onMessages(messages) {
        for (const { event, data } of messages) {
          // The native parser is much quicker, and no number of an entry's is shown.
          if (event === "entry") log.add(JSON.parse(data) as Entry);
          if (event === "end") {
            log.state = "ended";
            stop();
          }
        }
        paintSoon();
      },
      onConnected(connected) {
        log.state = connected ? "live" : "reconnecting";
        paintSoon();
      },
    });
    return () => {
      stop();
      clearTimeout(timer);
    };
  }, [id, log]);
  return log;
}
