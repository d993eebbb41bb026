import { LosslessNumber, parse, stringify } from "lossless-json";

/** As `JSON.parse`, but a number that a double would change keeps its text, which `writeJson` puts back. */
export function readJson(text: string): unknown {
  return parse(text, null, {
    parseNumber: (digits) => (String(Number(digits)) === digits ? Number(digits) : new LosslessNumber(digits)),
    onDuplicateKey: ({ newValue }) => newValue,
  });
}

export function writeJson(value: unknown, indent?: number): string {
  return stringify(value, null, indent) ?? "null";
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof LosslessNumber);
}

/** What is at a dotted path of JSON whose shape nobody promises. */
export function dig(value: unknown, path: string): unknown {
  return path.split(".").reduce((inner, key) => (isObject(inner) ? inner[key] : undefined), value);
}

export function asText(value: unknown, indent?: number): string {
  return typeof value === "string" ? value : writeJson(value, indent);
}
