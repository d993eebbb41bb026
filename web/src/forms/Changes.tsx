import { words } from "../lib/format";
import { Notice } from "../ui/layout";
import type { Drafts, Field } from "./fields";

interface Props<T> {
  fields: Field<T>[];
  /** What was stored when the person began to edit. */
  before: Drafts<T>;
  now: Drafts<T>;
  edits: Drafts<T>;
}

/** What someone else has saved since a person began to edit. */
export function Changes<T>({ fields, before, now, edits }: Props<T>) {
  const keys = Object.keys({ ...before, ...now }) as (keyof T & string)[];
  const changed = keys.filter((key) => (before[key] ?? "") !== (now[key] ?? ""));
  if (!changed.length) return null;
  return (
    <Notice tone="warn">
      <strong>Changed since you began</strong>
      <ul class="changes">
        {changed.map((key) => {
          const field = fields.find((candidate) => candidate.key === key);
          const shown = (draft = "") => {
            if (field?.kind === "flag") return draft ? "on" : "off";
            return (field?.custom?.describe(draft) ?? draft) || "empty";
          };
          return (
            <li key={key}>
              {field?.label ?? words(key)}: <del>{shown(before[key])}</del> is now <ins>{shown(now[key])}</ins>.{" "}
              {edits[key] === undefined || edits[key] === now[key] ? (
                "That stays."
              ) : (
                <b>Your edit would replace that.</b>
              )}
            </li>
          );
        })}
      </ul>
    </Notice>
  );
}
