import { useState } from "preact/hooks";
import type { Schema } from "../api/client";
import { usePaged } from "../api/queries";
import { can } from "../api/session";
import { commands } from "../lib/commands";
import { words } from "../lib/format";
import { labelMap } from "../lib/labels";
import { choice, type PageProps } from "../lib/location";
import { Action } from "../ui/Action";
import { appliedQuery, Filter, Tabs } from "../ui/filters";
import { Card, Empty, Page } from "../ui/layout";
import { changeChosen, changeMatching, TAKES, type Verb } from "./bulk";
import { TaskTable } from "./TaskTable";

const STATES = ["active", "ready", "waiting", "uncertain", "failed", "succeeded", "cancelled"] as const;

const filterOf = (query: URLSearchParams) => ({
  state: choice(query, "state", STATES),
  agent: query.get("agent") ?? undefined,
  label: query.getAll("label"),
});

/** Reads the filter as the button is pressed, since the box may have been typed in a moment before. */
function changeAllShown(verb: Verb) {
  const { state, agent, label } = filterOf(appliedQuery());
  return changeMatching(verb, { state, agent, labels: labelMap(label) });
}

export function Tasks({ query }: PageProps) {
  const { state, agent, label } = filterOf(query);
  const page = usePaged("/tasks", { query: { state, agent, label } });
  const filtered = Boolean(state ?? agent ?? label[0]);

  // A ticked task stays ticked when newer ones push it off the page, until the filter changes.
  const view = query.toString();
  const [ticks, setTicks] = useState({ view, tasks: [] as Schema<"Task">[] });
  const ticked = (ticks.view === view ? ticks.tasks : []).map(
    (task) => page.data?.items.find(({ id }) => id === task.id) ?? task,
  );
  const tick = (tasks: Schema<"Task">[]) => setTicks({ view, tasks });

  const buttons = (["retry", "cancel"] as const).map((verb) => {
    if (ticked.length) {
      const ids = ticked.filter((task) => TAKES[verb].includes(task.state)).map(({ id }) => id);
      return (
        ids.length > 0 && (
          <Action key={verb} run={() => changeChosen(verb, ids, () => tick([]))}>
            {words(verb)} {ids.length} selected
          </Action>
        )
      );
    }
    const applies = filtered && (!state || TAKES[verb].includes(state));
    return applies ? (
      <Action key={verb} run={() => changeAllShown(verb)}>
        {words(verb)} matching
      </Action>
    ) : null;
  });
  const checkbox = (task: Schema<"Task">) => {
    const others = ticked.filter(({ id }) => id !== task.id);
    const checked = others.length < ticked.length;
    return (
      <input
        type="checkbox"
        aria-label={`Select ${task.title}`}
        checked={checked}
        onChange={() => tick(checked ? others : [...others, task])}
      />
    );
  };

  const writes = can("tasks:write");
  return (
    <Page
      title="Tasks"
      actions={
        writes && (
          <>
            {ticked.length > 0 && <Action run={() => tick([])}>Clear selection</Action>}
            {buttons}
          </>
        )
      }
    >
      <div class="toolbar">
        <Tabs name="state" options={STATES} current={state} all />
        <Filter name="agent" query={query} placeholder="any" />
        <Filter name="label" query={query} placeholder="name:value" many />
      </div>
      <Card flush>
        <TaskTable
          page={page}
          lead={writes ? { title: "Select", untitled: true, cell: checkbox } : undefined}
          empty={
            filtered ? (
              <Empty title="No tasks match">
                <a href="#/tasks">Clear the filters</a>
              </Empty>
            ) : (
              <Empty title="No tasks yet" command={commands.task}>
                A webhook, a schedule or a command makes one.
              </Empty>
            )
          }
        />
      </Card>
    </Page>
  );
}
