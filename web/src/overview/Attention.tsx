import { backlogCount, holdOf } from "../agents/queue";
import { stallNote, useStalls } from "../agents/stall";
import { api } from "../api/client";
import { failureOf, readAll, useAll, useGet, useLoad } from "../api/queries";
import { can } from "../api/session";
import { healthOf } from "../subscriptions/health";
import { Await, Card, Empty } from "../ui/layout";
import { State } from "../ui/State";
import { Named, Table } from "../ui/Table";
import { Time } from "../ui/values";

interface Item {
  state: string;
  title: string;
  note?: string | null;
  since?: string | null;
  href: string;
}

const EACH = 5;

/** The hooks that had an error, or refused a request, within the last day. */
async function failingHooks(signal: AbortSignal): Promise<Item[]> {
  if (!can("config:read")) return [];
  return (await readAll("/hook-failures", { signal })).map(({ hook, detail, at }) => ({
    state: "failing",
    title: `Hook ${hook}`,
    note: detail,
    since: at,
    href: `#/hooks/${hook}`,
  }));
}

/** Those that are failing or switched off. A tenant has at most 50, which is one page. */
async function brokenSubscriptions(signal: AbortSignal): Promise<Item[]> {
  if (!can("config:read")) return [];
  const { items } = await api.get("/subscriptions", { query: { limit: 200 }, signal });
  return items
    .map((subscription) => ({
      state: healthOf(subscription),
      title: `Subscription ${subscription.name}`,
      note: subscription.disabled_reason ?? subscription.description ?? subscription.url,
      since: subscription.failing_since,
      href: `#/subscriptions/${subscription.name}`,
    }))
    .filter(({ state }) => state !== "enabled");
}

const more = (state: string, title: string, href: string, cursor?: string | null): Item[] =>
  cursor ? [{ state, title, href }] : [];

export function Attention() {
  const approvals = useGet("/approvals", { query: { state: "pending", limit: EACH } });
  const uncertain = useGet("/tasks", { query: { state: "uncertain", limit: EACH } });
  const queues = useAll("/queues", { query: { ready: true } });
  const hooks = useLoad("hooks", failingHooks, { events: ["delivery.error", "hook."], pollMs: 60_000 });
  const subscriptions = useLoad("subscriptions", brokenSubscriptions, { events: ["subscription."] });
  const { stalls, known: stallsKnown } = useStalls(queues.data ?? []);

  const items: Item[] = [
    ...(approvals.data?.items ?? []).map(({ id, title, agent, created_at }) => ({
      state: "needs_decision",
      title,
      note: agent,
      since: created_at,
      href: `#/approvals/${id}`,
    })),
    ...more("needs_decision", "More approvals…", "#/approvals", approvals.data?.next_cursor),
    ...(uncertain.data?.items ?? []).map(({ id, title, agent, updated_at }) => ({
      state: "uncertain",
      title,
      note: agent,
      since: updated_at,
      href: `#/tasks/${id}`,
    })),
    ...more("uncertain", "More uncertain tasks…", "#/tasks?state=uncertain", uncertain.data?.next_cursor),
    ...(hooks.data ?? []),
    ...(subscriptions.data ?? []),
    ...(queues.data ?? []).flatMap((queue) => {
      const { agent, backlog } = queue;
      const hold = holdOf(queue);
      const stall = stalls.get(agent);
      const state = hold?.state ?? stall?.state;
      if (!state) return [];
      return {
        state,
        title: `Agent ${agent}`,
        note: [`${backlogCount(backlog.ready)} ready`, hold?.detail ?? (stall && stallNote(stall))]
          .filter(Boolean)
          .join("; "),
        since: backlog.oldest_ready_at,
        href: `#/tasks?agent=${agent}&state=ready`,
      };
    }),
  ];
  // "Nothing" is said only once every source has said so.
  const sources = [approvals, uncertain, queues, hooks, subscriptions];
  const known = items.length > 0 || (stallsKnown && sources.every(({ data }) => data));
  return (
    <Card title="Needs a person" flush>
      <Await for={{ ...failureOf(...sources), data: known ? items : undefined }}>
        {() =>
          items.length ? (
            <Table
              items={items}
              href={({ href }) => href}
              columns={[
                { title: "Why", cell: ({ state }) => <State of={state} /> },
                { title: "What", main: true, cell: ({ title, note }) => <Named name={title} note={note} /> },
                { title: "Since", right: true, minor: true, cell: ({ since }) => <Time at={since} /> },
              ]}
            />
          ) : (
            <Empty title="Nothing needs you">
              No approvals, uncertain tasks, failing hooks or subscriptions, or agents whose tasks cannot start.
            </Empty>
          )
        }
      </Await>
    </Card>
  );
}
