import { api, type Schema } from "../api/client";
import { readAll } from "../api/queries";
import type { Periods, Step } from "./periods";

export const GROUPS = ["agent", "repository"] as const;

export interface Choice {
  step: Step;
  by: (typeof GROUPS)[number];
  /** The one agent or repository to show. */
  only?: string;
}

export interface Trends {
  spend: { day?: string | null; name: string; micros: number }[];
  outcomes: { day?: string | null; succeeded: number; failed: number; cancelled: number }[];
  /** The work in repositories: for each period, for each agent or repository, and in all. */
  fixes: Schema<"RepositoryGroup">[];
  fixesByName: Map<string, Schema<"RepositorySums">>;
  total: Schema<"RepositorySums">;
}

/** By agent, every task counts, and not only those in repositories. */
async function ofAgents(agent: string | undefined, { from, seconds }: Periods, signal: AbortSignal) {
  const usage = await readAll("/usage", { query: { group_by: ["day", "agent"], agent, from }, signal });
  const stats = await api.get("/stats", { query: { period_seconds: seconds, agent }, signal });
  return {
    spend: usage.map(({ day, agent, cost_micros }) => ({ day, name: agent ?? "", micros: cost_micros })),
    outcomes: stats.series.map(({ at, counts }) => ({ day: at, ...counts })),
  };
}

export async function loadTrends({ step, by, only }: Choice, periods: Periods, signal: AbortSignal): Promise<Trends> {
  const filter = { from: periods.from, [by]: only };
  const sums = (...group_by: string[]) => readAll("/repositories/sums", { query: { ...filter, group_by }, signal });
  // There are fewer periods than fit on a page.
  const { items: fixes, total } = await api.get("/repositories/sums", {
    query: { ...filter, group_by: [step] },
    signal,
  });
  const fixesByName = new Map((await sums(by)).map((group) => [group[by] ?? "", group]));
  if (by === "agent") return { fixes, fixesByName, total, ...(await ofAgents(only, periods, signal)) };
  const spend = (await sums(step, by)).map(({ day, repository, cost_micros }) => ({
    day,
    name: repository ?? "",
    micros: cost_micros,
  }));
  return { fixes, fixesByName, total, spend, outcomes: fixes };
}

/** Each name with all that it has spent, the dearest first. */
export function spenders({ spend, fixesByName }: Trends): [string, number][] {
  const totals = new Map([...fixesByName.keys()].map((name) => [name, 0]));
  for (const { name, micros } of spend) totals.set(name, (totals.get(name) ?? 0) + micros);
  return [...totals].filter(([name]) => name).sort(([, a], [, b]) => b - a);
}
