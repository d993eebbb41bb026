import type { Schema } from "../api/client";
import { useLoad } from "../api/queries";
import { me } from "../api/session";
import { onlineRunners } from "../runners/online";
import { isStalled, type Queue } from "./queue";

/** Why nobody asks for an agent's ready tasks. It is `unclaimed` if the runners do not tell. */
export interface Stall {
  state: "no_worker" | "runner_busy" | "runner_refuses" | "unclaimed";
  /** What its runners are doing, if any that is online lists it. */
  detail?: string;
}

function isFull({ inventory: { runs = [], concurrency } }: Schema<"Runner">): boolean {
  // Runs that were cut off stay in the inventory, but hold no slot.
  return runs.filter(({ state }) => state !== "stopped" && state !== "unknown").length >= (concurrency ?? 1);
}

const NAMED = 3;

function namesAre(runners: Schema<"Runner">[]): string {
  const names = runners.slice(0, NAMED).map(({ name }) => name);
  if (runners.length > NAMED) names.push(`${runners.length - NAMED} more`);
  const list = new Intl.ListFormat("en-GB").format(names);
  return runners.length === 1 ? `${list} is` : `${list} are`;
}

function explain(agent: string, online: Schema<"Runner">[], seesAll: boolean): Stall {
  const listed = online.flatMap((runner) =>
    (runner.inventory.agents ?? []).filter(({ name }) => name === agent).map(({ refusal }) => ({ runner, refusal })),
  );
  const willing = listed.filter(({ refusal }) => !refusal).map(({ runner }) => runner);
  const full = willing.filter(isFull);
  if (full.length) return { state: "runner_busy", detail: `${namesAre(full)} busy with other work` };
  if (willing.length) return { state: "unclaimed", detail: `${namesAre(willing)} online, but not asking for it` };
  const [first] = listed;
  if (first)
    return { state: "runner_refuses", detail: `${first.runner.name} takes none of its tasks: ${first.refusal ?? ""}` };
  return { state: seesAll ? "no_worker" : "unclaimed" };
}

/** Explains those of these queues that are stalled, once `known`. Runners are read only while one is. */
export function useStalls(queues: Queue[]) {
  const stalled = queues.filter(isStalled);
  const { data, error } = useLoad(stalled.length ? "runners" : null, onlineRunners, { events: ["runner."] });
  const known = !stalled.length || data !== undefined || error !== undefined;
  // A token with an agent is not shown the runners that also work for others.
  const seesAll = data !== undefined && !me.value?.agent;
  const stalls = new Map(known ? stalled.map(({ agent }) => [agent, explain(agent, data ?? [], seesAll)]) : []);
  return { stalls, known };
}

export function useStall(queue?: Queue): Stall | undefined {
  const { stalls } = useStalls(queue ? [queue] : []);
  return queue && stalls.get(queue.agent);
}

/** For a table's row. */
export const stallNote = ({ state, detail }: Stall) =>
  detail && state === "runner_busy" ? `${detail}: raise the runner’s concurrency` : detail;
