import type { Schema } from "../api/client";
import { fromDraft, type Field } from "../forms/fields";
import { asText, dig, readJson, writeJson } from "../lib/json";

type Decide = Schema<"Decide">;

/** A choice for an enum or a boolean, a box for text or for a question without a schema, and JSON for anything else. */
export function answerField(schema: unknown): [Field<Decide>, (draft: string) => unknown] {
  const field: Field<Decide> = { key: "answer", label: "Answer" };
  const choices = dig(schema, "type") === "boolean" ? [true, false] : dig(schema, "enum");
  if (Array.isArray(choices)) {
    const texts = choices.every((option) => typeof option === "string");
    const options = ["", ...choices.map((option) => (texts ? asText(option) : writeJson(option)))];
    return [{ ...field, options }, (draft) => (draft === "" ? undefined : texts ? draft : readJson(draft))];
  }
  const typed: Field<Decide> =
    schema == null || dig(schema, "type") === "string"
      ? { ...field, kind: "prose" }
      : { ...field, kind: "json", hint: "JSON that fits the answer’s schema." };
  return [typed, (draft) => fromDraft(typed, draft)];
}
