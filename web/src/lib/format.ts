import type { Schema } from "../api/client";

export const count = (n: number) => n.toLocaleString("en");
export const compact = (n: number) => n.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const plural = (n: number, noun: string) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const sum = (numbers: number[]) => numbers.reduce((total, n) => total + n, 0);

/** The API does not know the currency, so there is no sign. */
export const cost = (micros: number) =>
  (micros / 1e6).toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: micros < 1e4 ? 6 : 2 });

export function bytes(n: number): string {
  if (n < 1024) return `${n} B`;
  const power = Math.min(3, Math.floor(Math.log2(n) / 10));
  return `${(n / 1024 ** power).toFixed(1)} ${["KiB", "MiB", "GiB"][power - 1] ?? ""}`;
}

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
] as const;

/** Such as `3h 20m`, in up to `units` neighbouring units. */
export function seconds(total: number, units = 2): string {
  const first = UNITS.findIndex(([, size]) => total >= size);
  if (first < 0) return "0s";
  let rest = total;
  const parts = UNITS.slice(first, first + units).map(([unit, size]) => {
    const amount = Math.floor(rest / size);
    rest %= size;
    return amount ? `${amount}${unit}` : "";
  });
  return parts.join(" ").trim();
}

export const millis = (ms: number) => (ms < 1000 ? `${Math.max(0, Math.round(ms))}ms` : seconds(ms / 1000));

export const dateTime = (at: string) =>
  new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

/** `max_concurrency` as `Max concurrency`. */
export const words = (name: string) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

export const actor = ({ issuer, subject }: Schema<"Actor">) =>
  issuer === "fencepost" ? subject : `${subject} (${issuer})`;

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

export const percent = (share: number) => `${Math.round(share * 100)}%`;

/** A message of the server's as a sentence. */
export const sentence = (text: string) =>
  text.charAt(0).toUpperCase() + text.slice(1).replace(/[.?!]?$/, (end) => end || ".");
