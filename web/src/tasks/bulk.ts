import { api, ApiError, type Schema } from "../api/client";
import { openForm } from "../forms/Form";
import { count, plural, words } from "../lib/format";
import { closeToast, toast } from "../ui/Toasts";

export type Verb = "cancel" | "retry";
type TaskState = Schema<"TaskState">;
type Filter = Schema<"BulkFilter">;

/** The states that each verb takes. */
export const TAKES: Record<Verb, TaskState[]> = {
  cancel: ["waiting", "ready", "active", "uncertain"],
  retry: ["failed", "cancelled", "uncertain"],
};

/** The states that the server takes if a filter names none. */
const BY_DEFAULT = { cancel: "waiting, ready or active", retry: "failed" };
const IDS_AT_ONCE = 100;

/** Changes some of the tasks, and says why each of the others was left alone. */
type Change = (ids: string[], reason?: string) => Promise<string[]>;

const callBulk = (verb: Verb, body: Schema<"BulkRetry">, reason?: string) =>
  verb === "cancel" ? api.post("/bulk/cancel", { body: { ...body, reason } }) : api.post("/bulk/retry", { body });

interface Confirmation {
  verb: Verb;
  ids: string[];
  about?: string;
  change: Change;
  atOnce: number;
  onDone?: () => void;
}

function confirm({ verb, ids, about, change, atOnce, onDone }: Confirmation) {
  // After a failure, another try goes on from where this one stopped.
  let sent = 0;
  const skipped: string[] = [];
  openForm<{ reason?: string }, unknown>({
    title: `${words(verb)} ${plural(ids.length, "task")}?`,
    about,
    fields: verb === "cancel" ? [{ key: "reason", label: "Reason", placeholder: "Optional" }] : [],
    submit: `${words(verb)} ${ids.length === 1 ? "task" : "tasks"}`,
    tone: verb === "cancel" ? "danger" : "primary",
    async onSubmit({ reason }) {
      for (; sent < ids.length; sent += atOnce) {
        if (sent) toast(`${count(sent)} so far…`);
        skipped.push(...(await change(ids.slice(sent, sent + atOnce), reason)));
      }
    },
    onDone() {
      const [first] = skipped;
      const done = `${verb === "cancel" ? "Cancelled" : "Retried"} ${plural(ids.length - skipped.length, "task")}.`;
      toast(first ? `${done} Skipped ${count(skipped.length)}: ${first}` : done, first ? "bad" : "good");
      onDone?.();
    },
  });
}

/** Asks, and then cancels or retries these tasks, whatever states they are in by then. */
export function changeChosen(verb: Verb, ids: string[], onDone?: () => void) {
  const change: Change = async ([id = ""], reason) => {
    try {
      if (verb === "cancel") await api.post("/tasks/{id}/cancel", { path: { id }, body: { reason } });
      else await api.post("/tasks/{id}/retry", { path: { id } });
      return [];
    } catch (error) {
      if (!(error instanceof ApiError) || error.isTransient || error.status === 401) throw error;
      return [error.message];
    }
  };
  confirm({ verb, ids, change, atOnce: 1, onDone });
}

async function findMatching(verb: Verb, filter: Filter) {
  const ids: string[] = [];
  const skipped: string[] = [];
  let cursor: string | null | undefined;
  do {
    const page = await callBulk(verb, { filter, cursor, dry_run: true });
    ids.push(...page.task_ids);
    skipped.push(...page.skipped.map(({ detail }) => detail));
    cursor = page.next_cursor;
    if (cursor) toast(`Counting: ${count(ids.length)} so far…`);
  } while (cursor);
  closeToast();
  return { ids, skipped };
}

function describe(verb: Verb, { state, agent, labels = {} }: Filter): string {
  const parts = [
    `${state ?? BY_DEFAULT[verb]} task`,
    ...(agent ? [`of ${agent}`] : []),
    ...Object.entries(labels).map(([name, value]) => `labelled ${name}:${value}`),
  ];
  return parts.join(" ");
}

/** Counts the tasks that match, asks, and then changes those and no others. */
export async function changeMatching(verb: Verb, filter: Filter) {
  const { ids, skipped } = await findMatching(verb, filter);
  const leftOut = skipped[0] ? ` It leaves out ${count(skipped.length)} that cannot be changed: ${skipped[0]}.` : "";
  if (!ids.length) {
    toast(`There is no ${describe(verb, filter)} to ${verb}.${leftOut}`, "bad");
    return;
  }
  const change: Change = async (some, reason) => {
    const outcome = await callBulk(verb, { filter: { state: filter.state, agent: filter.agent, ids: some } }, reason);
    const reasons = outcome.skipped.map(({ detail }) => detail);
    const moved = some.length - outcome.task_ids.length - reasons.length;
    return [...reasons, ...Array<string>(moved).fill("it has changed since it was counted")];
  };
  const about = `That is every ${describe(verb, filter)}, on all pages. Tasks that come to match later are spared.${leftOut}`;
  confirm({ verb, ids, about, change, atOnce: IDS_AT_ONCE });
}
