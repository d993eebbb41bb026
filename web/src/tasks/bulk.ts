import { api, ApiError, type Schema } from "../api/client";
import { openForm } from "../forms/Form";
import { count, plural, words } from "../lib/format";
import { toast } from "../ui/Toasts";

export type Verb = "cancel" | "retry";
type TaskState = Schema<"TaskState">;

/** The states that each verb takes. */
export const TAKES: Record<Verb, TaskState[]> = {
  cancel: ["waiting", "ready", "active", "uncertain"],
  retry: ["failed", "cancelled", "uncertain"],
};

/** The states that the server takes if a filter names none. */
const BY_DEFAULT = { cancel: "waiting, ready or active", retry: "failed" };

interface Tally {
  changed: number;
  /** Why each of the others was left alone. */
  skipped: string[];
}

async function changeEach(verb: Verb, ids: string[], reason?: string): Promise<Tally> {
  const tally: Tally = { changed: 0, skipped: [] };
  for (const id of ids) {
    try {
      if (verb === "cancel") await api.post("/tasks/{id}/cancel", { path: { id }, body: { reason } });
      else await api.post("/tasks/{id}/retry", { path: { id } });
      tally.changed++;
    } catch (error) {
      if (!(error instanceof ApiError) || error.status === 0) throw error;
      tally.skipped.push(error.message);
    }
  }
  return tally;
}

async function changeMatching(verb: Verb, filter: Schema<"BulkFilter">, reason?: string): Promise<Tally> {
  const tally: Tally = { changed: 0, skipped: [] };
  let cursor: string | null | undefined;
  do {
    const outcome: Schema<"BulkOutcome"> = await (verb === "cancel"
      ? api.post("/bulk/cancel", { body: { filter, cursor, reason } })
      : api.post("/bulk/retry", { body: { filter, cursor } }));
    tally.changed += outcome.task_ids.length;
    tally.skipped.push(...outcome.skipped.map(({ detail }) => detail));
    cursor = outcome.next_cursor;
    if (cursor) toast(`${count(tally.changed)} so far…`);
  } while (cursor);
  return tally;
}

function describe(verb: Verb, { state, agent, labels = {} }: Schema<"BulkFilter">): string {
  const parts = [
    `Every ${state ?? BY_DEFAULT[verb]} task`,
    ...(agent ? [`of ${agent}`] : []),
    ...Object.entries(labels).map(([name, value]) => `labelled ${name}:${value}`),
  ];
  return `${parts.join(" ")}, on this page and all others.`;
}

/** Asks, and then cancels or retries the tasks with these ids, or all that match a filter. */
export function confirmChange(verb: Verb, target: string[] | Schema<"BulkFilter">, onDone?: () => void) {
  const byId = Array.isArray(target);
  openForm<{ reason?: string }, Tally>({
    title: `${words(verb)} ${byId ? plural(target.length, "task") : "all matching tasks"}?`,
    about: byId ? undefined : describe(verb, target),
    fields: verb === "cancel" ? [{ key: "reason", label: "Reason", placeholder: "Optional" }] : [],
    submit: `${words(verb)} ${byId && target.length === 1 ? "task" : "tasks"}`,
    tone: verb === "cancel" ? "danger" : "primary",
    onSubmit: ({ reason }) => (byId ? changeEach(verb, target, reason) : changeMatching(verb, target, reason)),
    onDone({ changed, skipped: [first, ...rest] }) {
      const done = `${verb === "cancel" ? "Cancelled" : "Retried"} ${plural(changed, "task")}.`;
      toast(first ? `${done} Skipped ${count(rest.length + 1)}: ${first}` : done, first ? "bad" : "good");
      onDone?.();
    },
  });
}
