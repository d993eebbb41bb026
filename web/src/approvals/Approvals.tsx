import { usePaged } from "../api/queries";
import { commands } from "../lib/commands";
import { actor, words } from "../lib/format";
import { choice, type PageProps } from "../lib/location";
import { Tabs } from "../ui/filters";
import { Card, Empty, Page } from "../ui/layout";
import { Named, PagedTable } from "../ui/Table";
import { Time } from "../ui/values";

const STATES = ["pending", "approved", "rejected", "expired", "void"] as const;

export function Approvals({ query }: PageProps) {
  const state = choice(query, "state", STATES) ?? "pending";
  const pending = state === "pending";
  return (
    <Page title="Approvals">
      <Tabs name="state" options={STATES} current={state} />
      <Card flush>
        <PagedTable
          page={usePaged("/approvals", { query: { state } })}
          href={({ id }) => `#/approvals/${id}`}
          columns={[
            {
              title: "Request",
              main: true,
              cell: ({ title, workspace, agent }) => <Named name={title} note={workspace?.repository ?? agent} />,
            },
            { title: "Kind", minor: true, cell: ({ kind }) => words(kind) },
            { title: "Asked by", minor: true, cell: ({ requested_by }) => actor(requested_by) },
            pending
              ? { title: "Deadline", minor: true, right: true, cell: ({ deadline }) => <Time at={deadline} /> }
              : { title: "Decided by", minor: true, cell: ({ decided_by }) => decided_by && actor(decided_by) },
            { title: "Asked", right: true, cell: ({ created_at }) => <Time at={created_at} /> },
          ]}
          empty={
            pending ? (
              <Empty title="Nothing is waiting for a decision" command={commands.approval}>
                A task, a workflow’s step or an agent can ask for one.
              </Empty>
            ) : (
              <Empty title={`No ${state} approvals`} />
            )
          }
        />
      </Card>
    </Page>
  );
}
