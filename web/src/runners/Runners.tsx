import type { Schema } from "../api/client";
import { usePaged } from "../api/queries";
import { useNow } from "../lib/clock";
import { commands } from "../lib/commands";
import { actor } from "../lib/format";
import { Await, Card, Empty, Facts, Notice, Page } from "../ui/layout";
import { State } from "../ui/State";
import { Named, Pager, Table } from "../ui/Table";
import { Chips, IdLink, Time } from "../ui/values";
import { isOnline } from "./online";

function Runner({ runner }: { runner: Schema<"Runner"> }) {
  const online = isOnline(runner, useNow());
  const { agents = [], runtimes = [], runs = [], unenforced = [], version, concurrency } = runner.inventory;
  const found = runtimes.filter(({ state }) => state !== "unavailable");
  const warnings = [
    ...agents.flatMap(({ name, refusal }) => (refusal ? `Refuses ${name}: ${refusal}` : [])),
    ...unenforced.map((gap) => `Not enforced: ${gap}`),
  ];
  return (
    <Card title={runner.name} actions={<State of={online ? "online" : "silent"} pill />} flush>
      <div class="card-body">
        <Facts
          of={{
            "Last contact": <Time at={runner.last_contact_at} />,
            Started: (
              <>
                <Time at={runner.started_at} />, by {actor(runner.registered_by)}
              </>
            ),
            Version: version,
            "Runs at once": concurrency,
            Agents: <Chips of={agents.map(({ name, driver }) => `${name} (${driver})`)} />,
            Working:
              runs.length > 0 &&
              runs.map((run) => (
                <div key={run.attempt_id} class="row">
                  <IdLink to="tasks" id={run.task_id} />
                  <State of={run.state} />
                </div>
              )),
            "Not installed": runtimes
              .filter((runtime) => !found.includes(runtime))
              .map(({ kind }) => kind)
              .join(", "),
          }}
        />
        {warnings.map((warning) => (
          <Notice key={warning} tone="warn">
            {warning}
          </Notice>
        ))}
      </div>
      {found.length > 0 && (
        <Table
          items={found}
          columns={[
            {
              title: "Runtime",
              main: true,
              cell: ({ kind, path, detail }) => <Named name={kind} note={detail ?? path} />,
            },
            { title: "Version", minor: true, cell: (runtime) => runtime.version },
            {
              title: "SHA-256",
              minor: true,
              cell: ({ sha256 }) => sha256 && <code title={sha256}>{sha256.slice(0, 12)}</code>,
            },
            { title: "State", cell: ({ state }) => <State of={state} /> },
          ]}
        />
      )}
    </Card>
  );
}

export function Runners() {
  const page = usePaged("/runners", { query: { limit: 20 } });
  return (
    <Page title="Runners" about="A runner works tasks on your own machine.">
      <Await for={page}>
        {({ items }) =>
          items.length ? (
            items.map((runner) => <Runner key={runner.name} runner={runner} />)
          ) : (
            <Card flush>
              <Empty title="No runners yet" command={commands.runner}>
                Any command can be a worker: the task on its input, the result on its output.
              </Empty>
            </Card>
          )
        }
      </Await>
      <Pager page={page} />
    </Page>
  );
}
