import { usePaged } from "../api/queries";
import { commands } from "../lib/commands";
import { choice, type PageProps } from "../lib/location";
import { Filter, Tabs } from "../ui/filters";
import { Card, Empty, Page } from "../ui/layout";
import { RunTable } from "./RunTable";

const STATES = ["running", "queued", "paused", "failed", "succeeded", "cancelled"] as const;

export function Runs({ query }: PageProps) {
  const state = choice(query, "state", STATES);
  const workflow = query.get("workflow") ?? undefined;
  return (
    <Page title="Runs">
      <div class="toolbar">
        <Tabs name="state" options={STATES} current={state} all />
        <Filter name="workflow" query={query} placeholder="any" />
      </div>
      <Card flush>
        <RunTable
          page={usePaged("/runs", { query: { state, workflow } })}
          empty={
            (state ?? workflow) ? (
              <Empty title="No runs match">
                <a href="#/runs">Clear the filters</a>
              </Empty>
            ) : (
              <Empty title="No runs yet" command={commands.run}>
                A workflow joins tasks, people, waits and calls. Put one, and start it.
              </Empty>
            )
          }
        />
      </Card>
    </Page>
  );
}
