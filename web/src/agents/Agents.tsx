import type { ComponentChildren } from "preact";
import { usePaged } from "../api/queries";
import { NewButton } from "../forms/editor";
import { commands } from "../lib/commands";
import { Card, Empty, Page } from "../ui/layout";
import { State } from "../ui/State";
import { Named, PagedTable } from "../ui/Table";
import { Time } from "../ui/values";
import { agentEditor } from "./editor";
import { backlogCount, queueState, type Queue } from "./queue";
import { useQueues } from "./useQueues";

export function Agents() {
  const page = usePaged("/agents", {});
  const queues = useQueues(page.data?.items.map(({ name }) => name) ?? []);
  const ofQueue = (show: (queue: Queue) => ComponentChildren) => (agent: { name: string }) => {
    const queue = queues?.get(agent.name);
    return queue && show(queue);
  };
  return (
    <Page title="Agents" about="An agent is a named queue with a policy." actions={<NewButton editor={agentEditor} />}>
      <Card flush>
        <PagedTable
          page={page}
          href={({ name }) => `#/agents/${name}`}
          columns={[
            { title: "Agent", main: true, cell: (agent) => <Named name={agent.name} note={agent.description} /> },
            { title: "State", cell: ofQueue((queue) => <State of={queueState(queue)} />) },
            ...(["Waiting", "Ready", "Active"] as const).map((title) => ({
              title,
              right: true,
              minor: true,
              cell: ofQueue(({ backlog }) => backlogCount(backlog[title.toLowerCase() as Lowercase<typeof title>])),
            })),
            {
              title: "Worker seen",
              minor: true,
              right: true,
              cell: ofQueue((queue) => <Time at={queue.worker_seen_at} />),
            },
          ]}
          empty={
            <Empty title="No agents yet" command={commands.agent}>
              Make one here, or from a file.
            </Empty>
          }
        />
      </Card>
    </Page>
  );
}
