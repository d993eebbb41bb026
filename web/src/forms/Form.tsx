import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { messageOf } from "../lib/format";
import { closeDialog, openDialog } from "../ui/Dialog";
import { Notice } from "../ui/layout";
import { Control } from "./Control";
import { fromDraft, toDraft, type Drafts, type Field } from "./fields";

interface Props<T> {
  fields?: Field<T>[];
  /** What the user leaves alone, or the form does not show, is submitted exactly as it is here. */
  initial?: Partial<T>;
  submit: string;
  tone?: "primary" | "danger" | "plain";
  /** The server checks the values, and what this throws is shown beside the form. */
  onSubmit: (values: T) => Promise<unknown>;
  onCancel?: () => void;
}

export function Form<T extends object>({
  fields = [],
  initial = {},
  submit,
  tone = "primary",
  onSubmit,
  onCancel,
}: Props<T>) {
  const [edits, setEdits] = useState<Drafts<T>>({});
  const [status, setStatus] = useState<{ busy?: boolean; error?: string }>({});
  const untouched = Object.fromEntries(fields.map((field) => [field.key, toDraft(field, initial[field.key])]));
  const drafts: Drafts<T> = { ...untouched, ...edits };
  const shown = fields.filter((field) => field.when?.(drafts) ?? true);

  const send = async () => {
    if (status.busy) return;
    setStatus({ busy: true });
    try {
      const values: Record<string, unknown> = { ...initial };
      for (const field of fields) {
        const edit = edits[field.key];
        if (!shown.includes(field)) values[field.key] = undefined;
        else if (edit !== undefined) values[field.key] = fromDraft(field, edit);
      }
      await onSubmit(values as T);
      setStatus({});
    } catch (error) {
      setStatus({ error: messageOf(error) });
    }
  };

  return (
    <form
      class="form"
      onSubmit={(event) => {
        event.preventDefault();
        void send();
      }}
    >
      {shown.map((field) => (
        <Control
          key={field.key}
          field={field}
          draft={drafts[field.key] ?? ""}
          onDraft={(draft) => setEdits((old) => ({ ...old, [field.key]: draft }))}
        />
      ))}
      <div class="form-actions">
        {status.error && <Notice tone="bad">{status.error}</Notice>}
        {onCancel && (
          <button type="button" class="button" onClick={onCancel}>
            Close
          </button>
        )}
        <button class={`button ${tone}`} aria-disabled={status.busy}>
          {submit}
        </button>
      </div>
    </form>
  );
}

interface DialogProps<T, Outcome> extends Omit<Props<T>, "onSubmit" | "onCancel"> {
  title: string;
  about?: ComponentChildren;
  onSubmit: (values: T) => Promise<Outcome>;
  /** Runs once the dialog has closed. */
  onDone?: (outcome: Outcome) => void;
}

/** A form in a dialog. Without fields, it asks for a confirmation. */
export function openForm<T extends object, Outcome>({
  title,
  about,
  onSubmit,
  onDone,
  ...form
}: DialogProps<T, Outcome>) {
  const submit = async (values: T) => {
    const outcome = await onSubmit(values);
    closeDialog();
    onDone?.(outcome);
  };
  openDialog(
    title,
    <>
      {about && <p class="muted">{about}</p>}
      <Form {...form} onSubmit={submit} onCancel={closeDialog} />
    </>,
  );
}
