import { basedOn } from "../api/client";
import { can } from "../api/session";
import { go } from "../lib/location";
import { Action } from "../ui/Action";
import { toast } from "../ui/Toasts";
import type { Field } from "./fields";
import { openForm } from "./Form";

interface Target {
  path: { name: string };
  headers: Record<string, string>;
}

interface Stored {
  name: string;
  version: number;
}

/** How to create, edit and delete one kind of named thing. */
export interface Editor<Resource extends Stored, Values> {
  noun: string;
  fields: Field<Values>[];
  defaults: Partial<Values>;
  /** The form's values for what is stored. */
  read: (resource: Resource) => Values;
  save: (target: Target, values: Values) => Promise<unknown>;
  remove: (target: Target) => Promise<unknown>;
  /** What deleting it means. */
  warning: string;
}

export function omit<T extends object, K extends keyof T>(object: T, ...keys: K[]): Omit<T, K> {
  return Object.fromEntries(Object.entries(object).filter(([key]) => !keys.includes(key as K))) as Omit<T, K>;
}

/** Leaves out what the server sets on every named thing. */
export const withoutRecord = <T extends Stored & { created_at: string; updated_at: string }>(resource: T) =>
  omit(resource, "name", "version", "created_at", "updated_at");

const targetOf = (resource: Stored): Target => ({ path: { name: resource.name }, headers: basedOn(resource) });

export function NewButton<R extends Stored, V extends object>({ editor }: { editor: Editor<R, V> }) {
  type Named = V & { name: string };
  const name: Field<Named> = {
    key: "name",
    label: "Name",
    required: true,
    hint: "Lower-case letters, digits, - and _.",
  };
  const open = () =>
    openForm<Named, string>({
      title: `New ${editor.noun}`,
      fields: [name, ...(editor.fields as Field<Named>[])],
      initial: editor.defaults as Partial<Named>,
      submit: "Create",
      async onSubmit({ name, ...values }) {
        await editor.save({ path: { name }, headers: basedOn() }, values as V);
        return name;
      },
      onDone: (name) => go(`#/${editor.noun}s/${name}`),
    });
  return can("config:write") ? (
    <Action tone="primary" run={open}>
      New {editor.noun}
    </Action>
  ) : null;
}

export function EditButtons<R extends Stored & { paused?: boolean }, V extends object>({
  editor,
  resource,
}: {
  editor: Editor<R, V>;
  resource: R;
}) {
  if (!can("config:write")) return null;
  const { name, paused } = resource;
  const edit = () =>
    openForm({
      title: `Edit ${name}`,
      fields: editor.fields,
      initial: editor.read(resource),
      submit: "Save",
      onSubmit: (values: V) => editor.save(targetOf(resource), values),
      onDone: () => toast(`Saved ${name}.`),
    });
  const remove = () =>
    openForm({
      title: `Delete ${name}?`,
      about: editor.warning,
      submit: "Delete",
      tone: "danger",
      onSubmit: () => editor.remove(targetOf(resource)),
      onDone: () => go(`#/${editor.noun}s`),
    });
  const togglePause = () => editor.save(targetOf(resource), { ...editor.read(resource), paused: !paused });
  return (
    <>
      {paused !== undefined && <Action run={togglePause}>{paused ? "Resume" : "Pause"}</Action>}
      <Action run={edit}>Edit</Action>
      <Action tone="danger" run={remove}>
        Delete
      </Action>
    </>
  );
}
