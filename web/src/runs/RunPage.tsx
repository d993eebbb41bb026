import { api, type Schema } from "../api/client";
import { useGet, usePaged } from "../api/queries";
import { can } from "../api/session";
import { BudgetList } from "../budgets/BudgetList";
import { openForm } from "../forms/Form";
import { actor } from "../lib/format";
import { labelsOf } from "../lib/labels";
import { choice, type PageProps } from "../lib/location";
import { Receipt } from "../receipts/Receipt";
import { TaskTable } from "../tasks/TaskTable";
import { Action } from "../ui/Action";
import { Copyable } from "../ui/Copy";
import { Tabs } from "../ui/filters";
import { Await, Card, Empty, Facts, Notice, Page, Split } from "../ui/layout";
import { State, toneOf } from "../ui/State";
import { Chips, Elapsed, IdLink, NameLink, sourceFacts, Time } from "../ui/values";
import { ValueCard } from "../viewers/Value";
import { Graph, type Node } from "./Graph";
import { StepPanel } from "./StepPanel";

type Run = Schema<"Run">;

function RunActions({ run: { id, state, finished_at, parent_run_id } }: { run: Run }) {
  const path = { id };
  const cancel = () =>
    openForm<Schema<"CancelTask">, unknown>({
      title: "Cancel this run?",
      about: "Its tasks and child runs are cancelled too, and no handler runs.",
      fields: [{ key: "reason", label: "Reason", placeholder: "Optional" }],
      submit: "Cancel run",
      tone: "danger",
      onSubmit: (body) => api.post("/runs/{id}/cancel", { path, body }),
    });
  return (
    <>
      {state === "running" && <Action run={() => api.post("/runs/{id}/pause", { path })}>Pause</Action>}
      {state === "paused" && <Action run={() => api.post("/runs/{id}/resume", { path })}>Resume</Action>}
      {(state === "failed" || state === "cancelled") && !parent_run_id && (
        <Action run={() => api.post("/runs/{id}/retry", { path })}>Retry</Action>
      )}
      {!finished_at && (
        <Action tone="danger" run={cancel}>
          Cancel
        </Action>
      )}
    </>
  );
}

function RunFacts({ run }: { run: Run }) {
  const labels = labelsOf(run.labels);
  return (
    <Card title="Details">
      <Facts
        of={{
          Workflow: (
            <>
              <NameLink to="workflows" name={run.workflow} /> <span class="muted">v{run.workflow_version}</span>
            </>
          ),
          Created: <Time at={run.created_at} />,
          By: actor(run.created_by),
          "Cancelled by": run.cancelled_by && actor(run.cancelled_by),
          Starts: run.state === "queued" && run.run_at && <Time at={run.run_at} />,
          Took: <Elapsed from={run.created_at} to={run.finished_at} />,
          Deadline: !run.finished_at && run.timeout_at && <Time at={run.timeout_at} />,
          Labels: labels.length > 0 && <Chips of={labels} />,
          "Concurrency key": run.concurrency?.key,
          ...sourceFacts(run.source),
          Run: run.parent_run_id && <IdLink to="runs" id={run.parent_run_id} />,
          Id: <Copyable text={run.id} what="id" />,
        }}
      />
    </Card>
  );
}

function RunTasks({ id }: { id: string }) {
  return (
    <Card flush>
      <TaskTable page={usePaged("/runs/{id}/tasks", { path: { id } })} brief empty={<Empty title="No tasks" />} />
    </Card>
  );
}

/** The step that most likely brought the reader here. */
function notable(steps: Record<string, Schema<"RunStep">>): string | undefined {
  const names = Object.keys(steps);
  const inState = ["uncertain", "failed", "running"].flatMap((state) =>
    names.filter((name) => steps[name]?.state === state),
  );
  return inState[0] ?? names.find((name) => !steps[name]?.needs.length);
}

function nodesOf(steps: Record<string, Schema<"RunStep">>): Record<string, Node> {
  const progress = ({ kind, items, round }: Schema<"RunStep">) =>
    items ? `${items.done}/${items.total}` : round > 1 ? `round ${round}` : kind;
  const nodeOf = (step: Schema<"RunStep">): Node => ({
    needs: step.needs,
    tone: toneOf(step.state),
    caption: (
      <>
        <State of={step.state} /> <span class="muted">{progress(step)}</span>
      </>
    ),
  });
  return Object.fromEntries(Object.entries(steps).map(([name, step]) => [name, nodeOf(step)]));
}

function Detail({ run, query }: { run: Run; query: URLSearchParams }) {
  const { id } = run;
  const steps = run.steps ?? {};
  const name = choice(query, "step", Object.keys(steps)) ?? notable(steps);
  const step = steps[name ?? ""];
  const tabs = ["step", "tasks", "input_and_output", ...(run.finished_at ? ["receipt"] : [])];
  const tab = choice(query, "view", tabs) ?? "step";
  return (
    <Page title={run.title} under="runs" state={run.state} actions={can("tasks:write") && <RunActions run={run} />}>
      {run.reason && (
        <Notice tone={run.state === "failed" ? "bad" : "idle"}>
          <div class="reason">{run.reason}</div>
        </Notice>
      )}
      <Graph steps={nodesOf(steps)} chosen={tab === "step" ? name : undefined} />
      <Split
        aside={
          <>
            <RunFacts run={run} />
            <BudgetList of={{ run_id: id }} />
          </>
        }
      >
        <Tabs name="view" options={tabs} current={tab} />
        {tab === "step" && name && step && <StepPanel run={run} name={name} step={step} />}
        {tab === "tasks" && <RunTasks id={id} />}
        {tab === "input_and_output" && (
          <>
            <ValueCard title="Input" value={run.input ?? "null"} />
            <ValueCard title="Output" value={run.output} />
          </>
        )}
        {tab === "receipt" && <Receipt of="runs" id={id} version={run.version} />}
      </Split>
    </Page>
  );
}

export function RunPage({ id, query }: PageProps) {
  return <Await for={useGet("/runs/{id}", { path: { id } })}>{(run) => <Detail run={run} query={query} />}</Await>;
}
