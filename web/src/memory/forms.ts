import { api, basedOn, type Schema } from "../api/client";
import { unlessGone } from "../forms/editor";
import type { Field } from "../forms/fields";
import { openForm } from "../forms/Form";
import { now } from "../lib/clock";

type Entry = Schema<"MemoryEntry">;

interface Values {
  key: string;
  value: unknown;
  ttl_seconds?: number;
}

const VALUE: Field<Values> = {
  key: "value",
  label: "Value",
  kind: "json",
  required: true,
  hint: "JSON. Put a text in quotes.",
};
const LIFE: Field<Values> = {
  key: "ttl_seconds",
  label: "Seconds to keep it",
  kind: "number",
  placeholder: "Until it is deleted",
};

const read = (scope: string, key: string) => unlessGone(api.get("/memory/{scope}/{key}", { path: { scope, key } }));

export function addValue(scope: string) {
  openForm<Values, unknown>({
    title: "New value",
    fields: [{ key: "key", label: "Key", required: true }, VALUE, LIFE],
    submit: "Create",
    onSubmit: ({ key, ...body }) =>
      api.put("/memory/{scope}/{key}", { path: { scope, key }, headers: basedOn(), body }),
  });
}

/** A write without a lifetime would make the value last forever. */
const secondsLeft = (entry?: Entry) =>
  entry?.expires_at ? Math.max(1, Math.ceil((Date.parse(entry.expires_at) - now()) / 1000)) : undefined;

export function editValue(scope: string, entry: Entry) {
  const { key } = entry;
  let seen: Entry | undefined = entry;
  openForm<Values, unknown>({
    title: `Edit ${key}`,
    draft: `memory ${scope} ${key}`,
    fields: [VALUE, { ...LIFE, placeholder: entry.expires_at ? "As before" : LIFE.placeholder }],
    initial: { value: entry.value },
    submit: "Save",
    onSubmit: ({ value, ttl_seconds = secondsLeft(seen) }) =>
      api.put("/memory/{scope}/{key}", { path: { scope, key }, headers: basedOn(seen), body: { value, ttl_seconds } }),
    async reread() {
      seen = await read(scope, key);
      return seen && { value: seen.value };
    },
  });
}

export function deleteValue(scope: string, entry: Entry) {
  const { key } = entry;
  let seen = entry;
  openForm<Values, unknown>({
    title: `Delete ${key}?`,
    initial: { value: entry.value },
    submit: "Delete",
    tone: "danger",
    onSubmit: () => unlessGone(api.delete("/memory/{scope}/{key}", { path: { scope, key }, headers: basedOn(seen) })),
    async reread() {
      seen = (await read(scope, key)) ?? seen;
      return { value: seen.value };
    },
  });
}
