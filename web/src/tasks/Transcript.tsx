import { useState } from "preact/hooks";
import { dig } from "../lib/json";
import { Value } from "../viewers/Value";
import type { Entry } from "./useLog";

const PAGE = 100;
const SPEAKERS: Partial<Record<Entry["kind"], string>> = {
  message: "Agent",
  tool_call: "Tool",
  tool_result: "Result",
  file_change: "File",
};

function Turn({ entry: { kind, text, data } }: { entry: Entry }) {
  const [open, setOpen] = useState(false);
  const failed = dig(data, "failed") === true;
  const gist = text.slice(0, 160).split("\n")[0] ?? "";
  const whole = kind === "message" || gist === text.trimEnd();
  return (
    <li class={kind === "message" ? "prose" : "aside"}>
      <span class={failed ? "speaker ink bad" : "speaker"}>{failed ? "Failed" : SPEAKERS[kind]}</span>
      {whole ? (
        <Value label="Text" value={text} />
      ) : (
        <details onToggle={(event) => setOpen(event.currentTarget.open)}>
          <summary class="mono truncate">{gist}</summary>
          {open && <Value label="Text" value={text} />}
        </details>
      )}
    </li>
  );
}

/** What a coding agent said and did, with the latest last. */
export function Transcript({ entries }: { entries: Entry[] }) {
  const [shown, setShown] = useState(PAGE);
  return (
    <>
      {entries.length > shown && (
        <div class="pager">
          <button class="button" onClick={() => setShown(shown + PAGE)}>
            Show earlier
          </button>
        </div>
      )}
      <ol class="transcript">
        {entries.slice(-shown).map((entry) => (
          <Turn key={entry.number} entry={entry} />
        ))}
      </ol>
    </>
  );
}
