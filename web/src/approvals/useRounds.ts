import type { Schema } from "../api/client";
import { failureOf, useAll, useGet } from "../api/queries";

/** A step's run, and the approvals that the same step asked for just before and just after this one. */
export function useRounds({ id, run_id: runId, step }: Schema<"Approval">) {
  const run = useGet("/runs/{id}", runId ? { path: { id: runId } } : null);
  const own = run.data?.steps?.[step ?? ""];
  // The approvals of a `for_each` are for other items, and are no rounds.
  const repeats = own && !own.items && own.round > 1;
  const approvals = useAll("/approvals", repeats ? { query: { run_id: runId ?? "" } } : null);
  const newestFirst = approvals.data?.filter((other) => other.step === step) ?? [];
  const at = newestFirst.findIndex((other) => other.id === id);
  return {
    run: run.data,
    previous: at < 0 ? undefined : newestFirst[at + 1],
    next: newestFirst[at - 1],
    failure: failureOf(run, approvals),
  };
}
