import { api, type Options, type Schema } from "../api/client";
import { useCursors, useLoad } from "../api/queries";
import { actor, dateTime } from "../lib/format";
import type { PageProps } from "../lib/location";
import { showDialog } from "../ui/Dialog";
import { Filter } from "../ui/filters";
import { Card, Empty, Page } from "../ui/layout";
import { State } from "../ui/State";
import { PagedTable } from "../ui/Table";
import { IdLink, Time } from "../ui/values";
import { Value } from "../viewers/Value";

type Event = Schema<"Event">;

const PAGE = 50;
/** The server looks through a bounded stretch of the log for each request, so a rare type takes several. */
const MOST_REQUESTS = 10;

async function newest(filter: Options<"get", "/events">["query"], from: string | undefined, signal: AbortSignal) {
  const items: Event[] = [];
  let cursor = from;
  for (let request = 0; request < MOST_REQUESTS && items.length < PAGE; request++) {
    const page = await api.get("/events", {
      query: { ...filter, order: "newest", cursor, limit: PAGE - items.length },
      signal,
    });
    items.push(...page.items);
    if (!page.has_more) return { items };
    cursor = page.next_cursor;
  }
  return { items, next: cursor };
}

function inspect(event: Event) {
  showDialog(
    event.type,
    <>
      <p class="muted">{dateTime(event.at)}</p>
      <div class="card">
        <Value label="Event" value={event} />
      </div>
    </>,
  );
}

const LINKS = { run: "runs", apr: "approvals", dlv: "deliveries" } as const;

function Target({ event: { subject, task_id, type } }: { event: Event }) {
  const to =
    /^(run|approval|delivery)\./.test(type) &&
    Object.entries(LINKS).find(([prefix]) => subject?.startsWith(`${prefix}_`))?.[1];
  if (to && subject) return <IdLink to={to} id={subject} />;
  return task_id ? <IdLink to="tasks" id={task_id} /> : <>{subject}</>;
}

/** The moment at which a day such as 2030-01-31 ends in the reader's time zone. */
function endOf(day: string | null): string | undefined {
  const end = new Date(`${day ?? ""}T24:00`);
  return Number.isNaN(end.getTime()) ? undefined : end.toISOString();
}

export function Audit({ query }: PageProps) {
  const given = (name: string) => query.get(name) ?? undefined;
  const filter = {
    search: given("search"),
    type: given("type"),
    actor: given("actor"),
    agent: given("agent"),
    before: endOf(query.get("until")),
  };
  const { cursor, controls } = useCursors(JSON.stringify(filter));
  // Only the first page can change, and a search is too dear to repeat at each event.
  const loaded = useLoad(
    JSON.stringify([filter, cursor]),
    (signal) => newest(filter, cursor, signal),
    (cursor ?? filter.search ?? filter.actor ?? filter.before) ? undefined : { events: [""] },
  );
  return (
    <Page
      title="Audit log"
      about={
        <>
          Every change, newest first. <code>fencepost audit export</code> gives the signed chain.
        </>
      }
    >
      <div class="toolbar filters">
        <Filter name="search" query={query} placeholder="an id, a name or any text" />
        <Filter name="type" query={query} placeholder="task.*" />
        <Filter name="actor" query={query} placeholder="anyone" />
        <Filter name="agent" query={query} placeholder="any" />
        <Filter name="until" query={query} type="date" />
      </div>
      <Card flush>
        <PagedTable
          page={{ ...loaded, ...controls(loaded.data?.next) }}
          columns={[
            {
              title: "Event",
              cell: (event) => (
                <button class="row-link mono" onClick={() => inspect(event)}>
                  {event.type}
                </button>
              ),
            },
            {
              title: "By",
              main: true,
              cell: (event) => (
                <>
                  {actor(event.actor)} {event.outcome === "refused" && <State of="refused" pill />}
                </>
              ),
            },
            { title: "Target", minor: true, cell: (event) => <Target event={event} /> },
            { title: "Agent", minor: true, cell: (event) => event.agent },
            { title: "When", right: true, cell: (event) => <Time at={event.at} /> },
          ]}
          empty={<Empty title="No events match" />}
        />
      </Card>
    </Page>
  );
}
