import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { ApiError, Conflict } from "../api/client";
import { useDraft } from "../api/drafts";
import { messageOf } from "../lib/format";
import { place } from "../lib/location";
import { Action, isRepeatedClick, useBusy } from "../ui/Action";
import { closeDialog, openDialog } from "../ui/Dialog";
import { Notice } from "../ui/layout";
import { Changes } from "./Changes";
import { Control } from "./Control";
import { draftsOf, fromDraft, type Drafts, type Field } from "./fields";

interface Props<T> {
  /** Keeps what is typed under this name, until it has been sent. */
  draft?: string;
  /** The draft stays after it has been sent, to be sent again. */
  repeats?: boolean;
  fields?: Field<T>[];
  /** What the user leaves alone, or the form does not show, is submitted exactly as it is here. */
  initial?: Partial<T>;
  submit: string;
  tone?: "primary" | "danger" | "plain";
  /** The server checks the values, and what this throws is shown beside the form. */
  onSubmit: (values: T) => Promise<unknown>;
  /** Reads what is stored now, after a conflict. It takes the place of `initial`. Undefined says that it is gone. */
  reread?: () => Promise<Partial<T> | undefined>;
  onEdit?: () => void;
  onCancel?: () => void;
}

interface Unsent<T> {
  edits: Drafts<T>;
  /** What the edits were made to. */
  base: Drafts<T>;
  /** The keys of the secrets that were typed too, and were not kept. */
  secrets?: string[];
}

export function Form<T extends object>(props: Props<T>) {
  const { fields = [], submit, tone = "primary", onSubmit, reread, onCancel } = props;
  const [initial, setInitial] = useState<Partial<T>>(props.initial ?? {});
  const [unsent, setUnsent] = useDraft<Unsent<T>>(props.draft);
  const [secrets, setSecrets] = useState<Drafts<T>>({});
  const [restored, setRestored] = useState(unsent !== undefined);
  const [failure, setFailure] = useState<{ text: string; isTransient?: boolean }>();
  const { busy, unlessBusy } = useBusy();

  const stored = draftsOf(fields, initial);
  const [opened] = useState(stored);
  const base = unsent?.base ?? opened;
  const edits: Drafts<T> = { ...unsent?.edits, ...secrets };
  const drafts: Drafts<T> = { ...stored, ...edits };
  const shown = fields.filter((field) => field.when?.(drafts) ?? true);

  const edit = (field: Field<T>, draft: string) => {
    props.onEdit?.();
    const change = { [field.key]: draft };
    if (field.sensitive ?? field.kind === "secret") {
      setSecrets({ ...secrets, ...change });
      const others = unsent?.secrets?.filter((key) => key !== field.key) ?? [];
      setUnsent({ base, edits: { ...unsent?.edits }, secrets: draft ? [...others, field.key] : others });
    } else setUnsent({ ...unsent, base, edits: { ...unsent?.edits, ...change } });
  };
  // Left empty, such a field would keep the stored secret, and the person would believe it changed.
  const lost = shown.find(({ key }) => unsent?.secrets?.includes(key) && secrets[key] === undefined);
  const discard = () => {
    setUnsent(undefined);
    setRestored(false);
  };
  const trySending = async () => {
    if (lost) throw new Error(`Enter “${lost.label}” again, or discard what you had typed.`);
    const values: Record<string, unknown> = { ...initial };
    for (const field of fields) {
      const edited = edits[field.key];
      if (!shown.includes(field)) values[field.key] = undefined;
      else if (edited !== undefined) values[field.key] = fromDraft(field, edited);
    }
    try {
      await onSubmit(values as T);
      if (!props.repeats) discard();
    } catch (error) {
      if (!(error instanceof Conflict) || !reread) throw error;
      const current = await reread();
      if (current) setInitial(current);
      const text = current
        ? `${error.message} Look at what has changed, and press ${submit} again to go on.`
        : `Someone else has deleted this meanwhile. Press ${submit} again to make it anew.`;
      setFailure({ text });
    }
  };
  const send = () =>
    unlessBusy(async () => {
      setFailure(undefined);
      await trySending().catch((error: unknown) =>
        setFailure({ text: messageOf(error), isTransient: error instanceof ApiError && error.isTransient }),
      );
    });

  return (
    <form
      class="form"
      onSubmit={(event) => {
        event.preventDefault();
        void send();
      }}
    >
      {restored && (
        <Notice tone="idle">
          <div class="failure">
            <span>
              This is what you had typed here before.{lost && ` “${lost.label}” is never kept, so enter that again.`}
            </span>
            <Action run={discard}>Discard it</Action>
          </div>
        </Notice>
      )}
      {shown.map((field) => (
        <Control
          key={field.key}
          field={field}
          draft={drafts[field.key] ?? ""}
          onDraft={(draft) => edit(field, draft)}
        />
      ))}
      <div class="form-actions">
        {failure && <Notice tone="bad">{failure.text}</Notice>}
        {reread && <Changes fields={fields} before={base} now={stored} edits={edits} />}
        {onCancel && <Action run={onCancel}>Close</Action>}
        <button
          class={`button ${tone}`}
          aria-disabled={busy}
          onClick={(event) => isRepeatedClick(event) && event.preventDefault()}
        >
          {failure?.isTransient ? "Try again" : submit}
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

/** A form in a dialog. Without fields, it asks for a confirmation. Opened again on the same page, it has its draft. */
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
      <Form draft={`${place.value.path} ${title}`} {...form} onSubmit={submit} onCancel={closeDialog} />
    </>,
  );
}
