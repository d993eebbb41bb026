import { LosslessNumber, parse, stringify } from "lossless-json";

const ambiguous = new WeakMap<object, string>();

/** As `JSON.parse`, but a number that a double would change keeps its text, which `writeJson` puts back. */
export function readJson(text: string): unknown {
  const repeated: string[] = [];
  const value = parse(text, null, {
    parseNumber: (digits) => (String(Number(digits)) === digits ? Number(digits) : new LosslessNumber(digits)),
    onDuplicateKey({ key, newValue }) {
      repeated.push(key);
      return newValue;
    },
  });
  if (repeated.length && isObject(value)) ambiguous.set(value, text);
  return value;
}

/** The text that `readJson` made this from, if a repeated key made it drop a value. */
export const ambiguousSource = (value: object) => ambiguous.get(value);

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

/** What these keys lead to, through objects and lists. */
export function follow(value: unknown, keys: string[]): unknown {
  return keys.reduce(
    (inner, key) => (Array.isArray(inner) ? (inner[Number(key)] as unknown) : isObject(inner) ? inner[key] : undefined),
    value,
  );
}

/** The text at a dotted path, if that holds a text. */
export function textAt(value: unknown, path: string): string | undefined {
  const found = dig(value, path);
  return typeof found === "string" ? found : undefined;
}

export const listAt = (value: unknown, path: string) => [dig(value, path) ?? []].flat() as unknown[];

/** Whether two values are the same JSON, whatever the order of their keys. */
export function sameJson(a: unknown, b: unknown): boolean {
  if (Array.isArray(a) && Array.isArray(b))
    return a.length === b.length && a.every((item, index) => sameJson(item, b[index]));
  if (!isObject(a) || !isObject(b)) return writeJson(a) === writeJson(b);
  const keys = Object.keys(a);
  return (
    keys.length === Object.keys(b).length && keys.every((key) => Object.hasOwn(b, key) && sameJson(a[key], b[key]))
  );
}

export function asText(value: unknown, indent?: number): string {
  return typeof value === "string" ? value : writeJson(value, indent);
}
