import { backlogCount } from "../agents/queue";
import { useGet } from "../api/queries";
import { can } from "../api/session";
import { choice, type PageProps } from "../lib/location";
import { Checklist } from "../start/Checklist";
import { Tabs } from "../ui/filters";
import { Await, Notice, Page } from "../ui/layout";
import { State } from "../ui/State";
import { Attention } from "./Attention";
import { SpendChart, WorkCharts } from "./figures";

const PERIOD_SECONDS = { hour: 3600, day: 86_400, week: 7 * 86_400, month: 30 * 86_400 };
const PERIODS = ["hour", "day", "week", "month"] as const;

export function Overview({ query }: PageProps) {
  const period = choice(query, "period", PERIODS) ?? "day";
  const stats = useGet("/stats", { query: { period_seconds: PERIOD_SECONDS[period] } });
  const unused = useGet("/tasks", { query: { limit: 1 } }).data?.items.length === 0;
  return (
    <Page title="Overview" actions={<Tabs name="period" options={PERIODS} current={period} />}>
      {unused && (can("config:read") ? <Checklist /> : <Notice tone="idle">Nothing has run yet.</Notice>)}
      <div class="tiles">
        {(["active", "ready", "waiting", "uncertain"] as const).map((state) => (
          <a key={state} class="card tile" href={`#/tasks?state=${state}`}>
            <State of={state} />
            <strong>{stats.data ? backlogCount(stats.data.backlog[state]) : "–"}</strong>
          </a>
        ))}
      </div>
      <Attention />
      <div class="pair">
        <Await for={stats}>{(data) => <WorkCharts stats={data} />}</Await>
        <SpendChart />
      </div>
    </Page>
  );
}
