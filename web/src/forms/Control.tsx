import { useId } from "preact/hooks";
import type { Field } from "./fields";

interface Props<T> {
  field: Field<T>;
  draft: string;
  onDraft: (draft: string) => void;
}

function Checks<T>({ field, draft, onDraft }: Props<T>) {
  const chosen = draft.split("\n");
  const toggle = (toggled: string) =>
    onDraft((field.options ?? []).filter((option) => chosen.includes(option) !== (option === toggled)).join("\n"));
  return (
    <fieldset class="field">
      <legend>{field.label}</legend>
      <div class="checks">
        {field.options?.map((option) => (
          <label key={option} class="tick">
            <input type="checkbox" checked={chosen.includes(option)} onChange={() => toggle(option)} />
            <code>{option}</code>
          </label>
        ))}
      </div>
    </fieldset>
  );
}

export function Control<T>({ field, draft, onDraft }: Props<T>) {
  const id = useId();
  const { kind, label, hint, options, required, placeholder } = field;
  if (field.custom) return <field.custom.Control label={label} draft={draft} onDraft={onDraft} />;
  if (kind === "checks") return <Checks field={field} draft={draft} onDraft={onDraft} />;

  const described = { id, "aria-describedby": hint && `${id}-hint` };
  const shared = {
    ...described,
    required,
    value: draft,
    onInput: (event: { currentTarget: { value: string } }) => onDraft(event.currentTarget.value),
  };
  const typed = {
    ...shared,
    placeholder,
    spellcheck: kind === "prose",
    autoComplete: "off",
    autoCapitalize: "none",
  } as const;
  const control = () => {
    if (options)
      return (
        <select {...shared}>
          {options.map((option) => (
            <option key={option}>{option}</option>
          ))}
        </select>
      );
    if (kind === "number") return <input {...typed} type="number" />;
    if (kind === "decimal") return <input {...typed} type="number" step="any" min={0} />;
    if (kind === "secret") return <input {...typed} type="password" />;
    if (!kind)
      return (
        <>
          <input {...typed} list={field.suggestions && `${id}-list`} />
          {field.suggestions && (
            <datalist id={`${id}-list`}>
              {field.suggestions.map((suggestion) => (
                <option key={suggestion} value={suggestion} />
              ))}
            </datalist>
          )}
        </>
      );
    const rows = Math.min(16, Math.max(2, (draft || (placeholder ?? "")).split("\n").length));
    return <textarea {...typed} class={kind === "prose" ? undefined : "mono"} rows={rows} />;
  };

  return (
    <div class={field.half ? "field half" : "field"}>
      {kind === "flag" ? (
        <label class="tick">
          <input {...described} type="checkbox" checked={draft !== ""} onChange={() => onDraft(draft ? "" : "true")} />
          {label}
        </label>
      ) : (
        <>
          <label for={id}>{label}</label>
          {control()}
        </>
      )}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}
