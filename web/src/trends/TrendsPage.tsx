import { useLoad } from "../api/queries";
import { cost, words } from "../lib/format";
import { choice, withQuery, type PageProps } from "../lib/location";
import { approvedText, greenText } from "../repositories/figures";
import { Tabs } from "../ui/filters";
import { Await, Card, Empty, Page } from "../ui/layout";
import { Named, Table } from "../ui/Table";
import { GROUPS, loadTrends, spenders, type Choice, type Trends } from "./load";
import { periodsOf, STEPS } from "./periods";
import { TrendCharts } from "./TrendCharts";

function Breakdown({ trends, by }: { trends: Trends; by: Choice["by"] }) {
  const rows = spenders(trends).map(([name, micros]) => ({ name, micros, fixes: trends.fixesByName.get(name) }));
  return (
    <Card title={`By ${by}`} flush>
      {rows.length ? (
        <Table
          items={rows}
          href={({ name }) => withQuery({ [by]: name })}
          columns={[
            { title: words(by), main: true, cell: ({ name }) => <Named name={name} /> },
            { title: "Approved", right: true, minor: true, cell: ({ fixes }) => approvedText(fixes) },
            { title: "Time to green", right: true, minor: true, cell: ({ fixes }) => greenText(fixes) },
            { title: "Cost", right: true, cell: ({ micros }) => cost(micros) },
          ]}
        />
      ) : (
        <Empty title="Nothing ran in this time" />
      )}
    </Card>
  );
}

export function TrendsPage({ query }: PageProps) {
  const by = choice(query, "by", GROUPS) ?? "agent";
  const chosen: Choice = { by, step: choice(query, "step", STEPS) ?? "day", only: query.get(by) ?? undefined };
  const periods = periodsOf(chosen.step);
  // These sums are dear, and nobody watches them move.
  const loaded = useLoad(JSON.stringify([chosen, periods.from]), (signal) => loadTrends(chosen, periods, signal), {
    events: [],
    pollMs: 60_000,
  });
  return (
    <Page
      title={chosen.only ? `Trends of ${chosen.only}` : "Trends"}
      above={
        chosen.only
          ? { href: withQuery({ [by]: "" }), title: by === "agent" ? "All agents" : "All repositories" }
          : undefined
      }
      about="Spend and outcomes over time. Days are in UTC, and cost is in your own currency."
      actions={
        <>
          <Tabs name="by" options={GROUPS} current={by} />
          <Tabs name="step" options={STEPS} current={chosen.step} />
        </>
      }
    >
      <Await for={loaded}>
        {(trends) => (
          <>
            <TrendCharts trends={trends} periods={periods} by={by} />
            {!chosen.only && <Breakdown trends={trends} by={by} />}
          </>
        )}
      </Await>
    </Page>
  );
}
