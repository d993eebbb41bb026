import { useId } from "preact/hooks";
import type { ControlProps, Custom } from "./fields";

function TextOrFile({ label, draft, onDraft }: ControlProps) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <textarea
        id={id}
        class="mono"
        rows={4}
        spellcheck={false}
        value={draft}
        onInput={(event) => onDraft(event.currentTarget.value)}
      />
      <input
        type="file"
        aria-label={`${label}, from a file`}
        onChange={({ currentTarget: input }) => {
          void input.files?.[0]?.text().then(onDraft);
          // The same file may be chosen again, once it has changed.
          input.value = "";
        }}
      />
    </div>
  );
}

/** A text that is pasted, or read from a file. */
export const textOrFile: Custom = {
  Control: TextOrFile,
  toDraft: (value) => (typeof value === "string" ? value : ""),
  fromDraft: (draft) => draft.trim() || undefined,
  describe: (draft) => draft,
};
