import { usePaged } from "../api/queries";
import { can } from "../api/session";
import { commands } from "../lib/commands";
import { cost, count, seconds, words } from "../lib/format";
import { choice, type PageProps } from "../lib/location";
import { Tabs } from "../ui/filters";
import { Card, Empty, Page } from "../ui/layout";
import { PagedTable, Pager } from "../ui/Table";
import { BudgetList } from "./BudgetList";

const GROUPS = ["agent", "day", "label"] as const;

function Usage({ by }: { by: (typeof GROUPS)[number] }) {
  return (
    <Card title="Usage in the last 30 days" actions={<Tabs name="by" options={GROUPS} current={by} />} flush>
      <PagedTable
        page={usePaged("/usage", { query: { group_by: [by] } })}
        columns={[
          { title: words(by), main: true, cell: (group) => group[by] },
          { title: "Attempts", right: true, cell: (group) => count(group.attempts) },
          { title: "Running time", right: true, minor: true, cell: (group) => seconds(group.running_seconds) },
          { title: "Input tokens", right: true, minor: true, cell: (group) => count(group.input_tokens) },
          { title: "Output tokens", right: true, minor: true, cell: (group) => count(group.output_tokens) },
          { title: "Cost", right: true, cell: (group) => cost(group.cost_micros) },
        ]}
        empty={<Empty title="No usage yet" />}
      />
    </Card>
  );
}

export function Budgets({ query }: PageProps) {
  const agents = usePaged("/agents", can("config:read") ? {} : null);
  const capped = agents.data?.items.filter(({ budgets }) => budgets.length) ?? [];
  return (
    <Page title="Budgets" about="Caps on cost, tokens, attempts and running time. Cost is in your own currency.">
      <div class="pair">
        <BudgetList
          of={{}}
          title="The whole tenant"
          empty={
            <Empty title="No cap yet" command={commands.budget}>
              This caps the cost at 200 a day.
            </Empty>
          }
        />
        {capped.map(({ name }) => (
          <BudgetList key={name} of={{ agent: name }} title={`Agent ${name}`} />
        ))}
      </div>
      <Pager page={agents} />
      {can("tasks:read") && <Usage by={choice(query, "by", GROUPS) ?? "agent"} />}
    </Page>
  );
}
