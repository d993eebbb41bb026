import type { ComponentType } from "preact";
import { messageOf } from "../lib/format";
import { readJson, writeJson } from "../lib/json";

export interface ControlProps {
  label: string;
  draft: string;
  onDraft: (draft: string) => void;
}

/** A field with a control of its own. */
export interface Custom {
  Control: ComponentType<ControlProps>;
  toDraft: (value: unknown) => string;
  fromDraft: (draft: string) => unknown;
  /** The draft as a person would say it. */
  describe: (draft: string) => string;
}

export interface Field<T> {
  key: keyof T & string;
  label: string;
  /** One line of text by default. `lines` and `checks` are lists of texts. */
  kind?: "secret" | "prose" | "code" | "number" | "decimal" | "flag" | "json" | "lines" | "checks";
  custom?: Custom;
  /** What `checks` offers. Without a kind, it makes a select. */
  options?: readonly string[];
  /** What a line of text offers as it is typed. */
  suggestions?: readonly string[];
  hint?: string;
  placeholder?: string;
  required?: boolean;
  /** What is typed here is never kept in the browser. */
  sensitive?: boolean;
  /** Shares its line with the next field. */
  half?: boolean;
  /** While this is false, the field is neither shown nor sent. */
  when?: (drafts: Drafts<T>) => boolean;
}

/** Each field as its control holds it. */
export type Drafts<T> = Partial<Record<keyof T, string>>;

export function toDraft<T>({ kind, custom }: Field<T>, value: unknown): string {
  if (custom) return custom.toDraft(value);
  if (value === undefined || value === null || (value === false && kind === "flag")) return "";
  if (kind === "json") return writeJson(value, 2);
  if (Array.isArray(value) && kind) return value.join("\n");
  return typeof value === "string" ? value : writeJson(value);
}

/** An empty field is left out, and so takes the server's default. */
export function fromDraft<T>({ kind, label, custom }: Field<T>, draft: string): unknown {
  if (custom) return custom.fromDraft(draft);
  if (kind === "flag") return draft !== "";
  if (!draft.trim()) return undefined;
  switch (kind) {
    case "prose":
    case "code":
      return draft;
    case "lines":
    case "checks":
      return draft
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean);
    case "number":
    case "decimal":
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

/** The drafts of all that `values` has. A key without a field is there too, so that a change to it can be shown. */
export function draftsOf<T extends object>(fields: Field<T>[], values: Partial<T>): Drafts<T> {
  const unshown = Object.keys(values).map((key) => ({ key: key as keyof T & string, label: key }));
  return Object.fromEntries(
    [...unshown, ...fields].map((field) => [field.key, toDraft(field, values[field.key])]),
  ) as Drafts<T>;
}
