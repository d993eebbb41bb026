import { ApiError, basedOn, Conflict } from "../api/client";
import { can, type Scope } from "../api/session";
import { CLOCK_ERROR_MS, now } from "../lib/clock";
import { writeJson } from "../lib/json";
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
  created_at: string;
}

/** How to delete one kind of named thing. */
export interface Deleter<Resource extends Stored, Values> {
  noun: string;
  /** What changing it needs, if not `config:write`. */
  scope?: Scope;
  load: (path: Target["path"]) => Promise<Resource>;
  /** The form's values for what is stored. */
  read: (resource: Resource) => Values;
  remove: (target: Target) => Promise<unknown>;
  /** What deleting it means. */
  warning: string;
}

/** How to create and edit it too. */
export interface Editor<Resource extends Stored, Values> extends Deleter<Resource, Values> {
  fields: Field<Values>[];
  defaults: Partial<Values>;
  save: (target: Target, values: Values) => Promise<unknown>;
}

export function omit<T extends object, K extends keyof T>(object: T, ...keys: K[]): Omit<T, K> {
  return Object.fromEntries(Object.entries(object).filter(([key]) => !keys.includes(key as K))) as Omit<T, K>;
}

/** Leaves out what the server sets on every named thing. */
export const withoutRecord = <T extends Stored & { updated_at: string }>(resource: T) =>
  omit(resource, "name", "version", "created_at", "updated_at");

const targetOf = (name: string, seen?: Stored): Target => ({ path: { name }, headers: basedOn(seen) });

export const mayEdit = ({ scope = "config:write" }: { scope?: Scope }) => can(scope);

/** What is stored now, or undefined if it has been deleted. */
export const unlessGone = <T,>(reading: Promise<T>) =>
  reading.catch((error: unknown) => {
    if (error instanceof ApiError && error.status === 404) return undefined;
    throw error;
  });

export function NewButton<R extends Stored, V extends object>({ editor }: { editor: Editor<R, V> }) {
  type Named = V & { name: string };
  const name: Field<Named> = {
    key: "name",
    label: "Name",
    required: true,
    hint: "Lower-case letters, digits, - and _.",
  };
  const open = () => {
    // A create that got no answer may have taken effect. Sent again, it finds its own work, and must not fail on that.
    let unanswered: { values: string; at: number } | undefined;
    const isOwnWork = async (all: Named) =>
      unanswered?.values === writeJson(all) &&
      Date.parse((await editor.load({ name: all.name })).created_at) >= unanswered.at;
    openForm<Named, string>({
      title: `New ${editor.noun}`,
      fields: [name, ...(editor.fields as Field<Named>[])],
      initial: editor.defaults as Partial<Named>,
      submit: "Create",
      async onSubmit(all) {
        const { name, ...values } = all;
        const at = now() - CLOCK_ERROR_MS;
        try {
          await editor.save(targetOf(name), values as V);
        } catch (error) {
          if (error instanceof Conflict && (await isOwnWork(all))) return name;
          if (error instanceof ApiError && error.isTransient)
            unanswered = { values: writeJson(all), at: unanswered?.at ?? at };
          throw error;
        }
        return name;
      },
      onDone: (name) => go(`#/${editor.noun}s/${name}`),
    });
  };
  return mayEdit(editor) ? (
    <Action tone="primary" run={open}>
      New {editor.noun}
    </Action>
  ) : null;
}

/** Saves what is stored now with these changes, so that they undo nobody's edit. */
export async function saveWith<R extends Stored, V>(editor: Editor<R, V>, name: string, changes: object) {
  const current = await editor.load({ name });
  await editor.save(targetOf(name, current), { ...editor.read(current), ...changes });
}

interface ButtonProps<R extends Stored, V> {
  editor: Editor<R, V>;
  resource: R;
}

function EditButton<R extends Stored, V extends object>({ editor, resource }: ButtonProps<R, V>) {
  const { name } = resource;
  const edit = () => {
    let seen: R | undefined = resource;
    openForm({
      title: `Edit ${name}`,
      fields: editor.fields,
      initial: editor.read(resource),
      submit: "Save",
      onSubmit: (values: V) => editor.save(targetOf(name, seen), values),
      async reread() {
        seen = await unlessGone(editor.load({ name }));
        return seen && editor.read(seen);
      },
      onDone: () => toast(`Saved ${name}.`),
    });
  };
  return <Action run={edit}>Edit</Action>;
}

export function DeleteButton<R extends Stored, V extends object>({
  editor,
  resource,
}: {
  editor: Deleter<R, V>;
  resource: R;
}) {
  const { name } = resource;
  const remove = () => {
    let seen = resource;
    openForm({
      title: `Delete ${name}?`,
      about: editor.warning,
      initial: editor.read(resource),
      submit: "Delete",
      tone: "danger",
      onSubmit: () => unlessGone(editor.remove(targetOf(name, seen))),
      reread: async () => editor.read((seen = await editor.load({ name }))),
      onDone: () => go(`#/${editor.noun}s`),
    });
  };
  return mayEdit(editor) ? (
    <Action tone="danger" run={remove}>
      Delete
    </Action>
  ) : null;
}

export function EditButtons<R extends Stored & { paused?: boolean }, V extends object>(props: ButtonProps<R, V>) {
  const { editor, resource } = props;
  if (!mayEdit(editor)) return null;
  const { name, paused } = resource;
  return (
    <>
      {paused !== undefined && (
        <Action run={() => saveWith(editor, name, { paused: !paused })}>{paused ? "Resume" : "Pause"}</Action>
      )}
      <EditButton {...props} />
      <DeleteButton {...props} />
    </>
  );
}
