import { now } from "../lib/clock";

export const STEPS = ["day", "week"] as const;
export type Step = (typeof STEPS)[number];

const DAY_MS = 86_400_000;
const SHOWN = { day: 30, week: 26 };
/** 1970 began on a Thursday, and weeks begin on Mondays. */
const MONDAY_MS = 4 * DAY_MS;

/** The last 30 UTC days or 26 weeks, up to and including the current one. */
export function periodsOf(step: Step) {
  const length = step === "day" ? DAY_MS : 7 * DAY_MS;
  const numberOf = (time: number) => Math.floor((time - MONDAY_MS) / length);
  const first = numberOf(now()) - SHOWN[step] + 1;
  const starts = Array.from({ length: SHOWN[step] }, (_, index) => new Date(MONDAY_MS + (first + index) * length));
  const from = new Date(MONDAY_MS + first * length);
  return {
    from: from.toISOString().slice(0, 10),
    seconds: Math.ceil((now() - from.getTime()) / 1000),
    name: `${SHOWN[step]} ${step}s`,
    labels: starts.map((start) =>
      start.toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" }),
    ),
    /** Sorts items into the periods, by their days or times. */
    sort<T>(items: T[], timeOf: (item: T) => string | null | undefined): T[][] {
      const sorted = starts.map((): T[] => []);
      for (const item of items) sorted[numberOf(Date.parse(timeOf(item) ?? "")) - first]?.push(item);
      return sorted;
    },
  };
}

export type Periods = ReturnType<typeof periodsOf>;
