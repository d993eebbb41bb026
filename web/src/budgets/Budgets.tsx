import { agentEditor } from "../agents/editor";
import { api, type Schema } from "../api/client";
import { useAll, usePaged } from "../api/queries";
import { can } from "../api/session";
import { saveWith } from "../forms/editor";
import { editSettings } from "../forms/settings";
import { commands } from "../lib/commands";
import { cost, count, seconds, words } from "../lib/format";
import { choice, type PageProps } from "../lib/location";
import { Action } from "../ui/Action";
import { Tabs } from "../ui/filters";
import { Card, Empty, Failure, Page } from "../ui/layout";
import { PagedTable } from "../ui/Table";
import { BudgetList } from "./BudgetList";
import { budgetsField } from "./field";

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

function editTenantBudgets() {
  return editSettings<Schema<"TenantBudgets">>({
    title: "The tenant’s budgets",
    about: "They cap all agents together. A budget whose window stays the same keeps its count.",
    fields: [budgetsField()],
    load: async () => ({ budgets: (await api.get("/budgets", {})).items.map(({ budget }) => budget) }),
    save: (body) => api.put("/budgets", { body }),
  });
}

function editAgentBudgets(name: string) {
  return editSettings<Schema<"TenantBudgets">>({
    title: `The budgets of ${name}`,
    fields: [budgetsField()],
    load: async () => ({ budgets: (await agentEditor.load({ name })).budgets }),
    save: (values) => saveWith(agentEditor, name, values),
  });
}

export function Budgets({ query }: PageProps) {
  const agents = useAll("/agents", can("config:read") ? {} : null);
  const capped = agents.data?.filter(({ budgets }) => budgets.length) ?? [];
  const edit = (run: () => unknown) => can("config:write") && <Action run={run}>Edit</Action>;
  return (
    <Page title="Budgets" about="Caps on cost, tokens, attempts and running time. Cost is in your own currency.">
      <Failure of={agents} />
      <div class="pair">
        <BudgetList
          of={{}}
          title="The whole tenant"
          actions={edit(editTenantBudgets)}
          empty={
            <Empty title="No cap yet" command={commands.budget}>
              This caps the cost at 200 a day.
            </Empty>
          }
        />
        {capped.map(({ name }) => (
          <BudgetList
            key={name}
            of={{ agent: name }}
            title={`Agent ${name}`}
            actions={edit(() => editAgentBudgets(name))}
          />
        ))}
      </div>
      {can("tasks:read") && <Usage by={choice(query, "by", GROUPS) ?? "agent"} />}
    </Page>
  );
}
