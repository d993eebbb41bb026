import { words } from "../lib/format";

export type Tone = "good" | "bad" | "warn" | "busy" | "idle";

const STATES: Record<Exclude<Tone, "idle">, string[]> = {
  good: [
    "succeeded",
    "approved",
    "routed",
    "delivered",
    "fired",
    "present",
    "passed",
    "online",
    "enabled",
    "valid",
    "verified",
    "connected",
    "done",
  ],
  bad: ["failed", "rejected", "error", "refused", "disabled", "failing", "spent", "suspended"],
  warn: [
    "waiting",
    "uncertain",
    "expired",
    "paused",
    "unmatched",
    "missed",
    "silent",
    "needs_decision",
    "no_worker",
    "runner_busy",
    "runner_refuses",
    "unclaimed",
    "budget_spent",
    "to_do",
  ],
  busy: ["active", "running", "preparing", "checking", "working"],
};

/** The API's enums may gain values, and those are neutral. */
export function toneOf(state: string): Tone {
  return (Object.entries(STATES).find(([, states]) => states.includes(state))?.[0] ?? "idle") as Tone;
}

export function State({ of, pill }: { of: string; pill?: boolean }) {
  return <span class={`state ${toneOf(of)}${pill ? " pill" : ""}`}>{words(of)}</span>;
}
