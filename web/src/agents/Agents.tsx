import type { ComponentChildren } from "preact";
import { usePaged } from "../api/queries";
import { NewButton } from "../forms/editor";
import { commands } from "../lib/commands";
import { Card, Empty, Failure, Page } from "../ui/layout";
import { State } from "../ui/State";
import { Named, PagedTable } from "../ui/Table";
import { Time } from "../ui/values";
import { agentEditor } from "./editor";
import { backlogCount, holdOf, queueState, type Queue } from "./queue";
import { stallNote, useStalls } from "./stall";
import { useQueues } from "./useQueues";

export function Agents() {
  const page = usePaged("/agents", {});
  const queuesLoaded = useQueues(page.data?.items.map(({ name }) => name) ?? []);
  const queues = queuesLoaded.data;
  const { stalls } = useStalls([...(queues?.values() ?? [])]);
  const ofQueue = (show: (queue: Queue) => ComponentChildren) => (agent: { name: string }) => {
    const queue = queues?.get(agent.name);
    return queue && show(queue);
  };
  return (
    <Page title="Agents" about="An agent is a named queue with a policy." actions={<NewButton editor={agentEditor} />}>
      <Failure of={queuesLoaded} />
      <Card flush>
        <PagedTable
          page={page}
          href={({ name }) => `#/agents/${name}`}
          columns={[
            {
              title: "Agent",
              main: true,
              cell: ({ name, description }) => {
                const stall = stalls.get(name);
                const queue = queues?.get(name);
                return (
                  <Named
                    name={name}
                    note={(queue && holdOf(queue)?.detail) ?? (stall && stallNote(stall)) ?? description}
                  />
                );
              },
            },
            {
              title: "State",
              cell: ofQueue((queue) => {
                const state = queueState(queue, stalls.get(queue.agent));
                return state && <State of={state} />;
              }),
            },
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
