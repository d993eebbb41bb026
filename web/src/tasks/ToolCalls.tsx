import { useState } from "preact/hooks";
import { plural } from "../lib/format";
import { dig } from "../lib/json";
import { Value } from "../viewers/Value";
import { Visible } from "../viewers/Visible";
import type { Entry } from "./useLog";

const NAMES: Partial<Record<Entry["kind"], string>> = { tool_call: "Tool", tool_result: "Result", file_change: "File" };

const hasFailed = ({ data }: Entry) => dig(data, "failed") === true;
const gistOf = ({ text }: Entry) => text.slice(0, 160).split("\n")[0] ?? "";

function Call({ entry }: { entry: Entry }) {
  const [open, setOpen] = useState(false);
  const failed = hasFailed(entry);
  const gist = gistOf(entry);
  return (
    <li>
      <span class={failed ? "speaker ink bad" : "speaker"}>{failed ? "Failed" : NAMES[entry.kind]}</span>
      {gist === entry.text.trimEnd() ? (
        <Value label="Text" value={entry.text} />
      ) : (
        <details onToggle={(event) => setOpen(event.currentTarget.open)}>
          <summary class="mono truncate">
            <Visible text={gist} />
          </summary>
          {open && <Value label="Text" value={entry.text} />}
        </details>
      )}
    </li>
  );
}

/** What an agent did between two things that it said. It stays folded, with the latest call in view. */
export function ToolCalls({ entries }: { entries: Entry[] }) {
  const [open, setOpen] = useState(false);
  const calls = entries.filter(({ kind }) => kind !== "tool_result");
  const failures = entries.filter(hasFailed).length;
  const latest = calls.at(-1);
  return (
    <details class="tool-calls" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary class="truncate">
        {plural(calls.length || entries.length, "step")}
        {failures > 0 && <span class="ink bad">, {failures} failed</span>} ·{" "}
        <code>{latest && <Visible text={gistOf(latest)} />}</code>
      </summary>
      {open && (
        <ol>
          {entries.map((entry) => (
            <Call key={entry.number} entry={entry} />
          ))}
        </ol>
      )}
    </details>
  );
}
