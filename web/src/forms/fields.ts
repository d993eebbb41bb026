import { messageOf } from "../lib/format";
import { readJson, writeJson } from "../lib/json";

export interface Field<T> {
  key: keyof T & string;
  label: string;
  /** One line of text by default. `lines` and `checks` are lists of texts. */
  kind?: "secret" | "prose" | "number" | "flag" | "json" | "lines" | "checks";
  /** What `checks` offers. Without a kind, it makes a select. */
  options?: readonly string[];
  hint?: string;
  placeholder?: string;
  required?: boolean;
  /** Shares its line with the next field. */
  half?: boolean;
  /** While this is false, the field is neither shown nor sent. */
  when?: (drafts: Drafts<T>) => boolean;
}

/** Each field as its control holds it. */
export type Drafts<T> = Partial<Record<keyof T, string>>;

export function toDraft<T>({ kind }: Field<T>, value: unknown): string {
  if (value === undefined || value === null || (value === false && kind === "flag")) return "";
  if (kind === "json") return writeJson(value, 2);
  if (Array.isArray(value)) return value.join("\n");
  return typeof value === "string" ? value : writeJson(value);
}

/** An empty field is left out, and so takes the server's default. */
export function fromDraft<T>({ kind, label }: Field<T>, draft: string): unknown {
  if (kind === "flag") return draft !== "";
  if (!draft.trim()) return undefined;
  switch (kind) {
    case "prose":
      return draft;
    case "lines":
    case "checks":
      return draft.split("\n").filter(Boolean);
    case "number":
      return Number(draft);
    case "json":
      try {
        return readJson(draft);
      } catch (error) {
        throw new Error(`${label} is not valid JSON: ${messageOf(error)}`, { cause: error });
      }
    default:
      return draft.trim();
  }
}
