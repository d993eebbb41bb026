import { useRef } from "preact/hooks";
import type { Schema } from "../api/client";
import { useAll, useGet, usePaged } from "../api/queries";
import { choice, type PageProps } from "../lib/location";
import { Receipt } from "../receipts/Receipt";
import { Tabs } from "../ui/filters";
import { Await, Card, Empty, Failure, Notice, Page, Split } from "../ui/layout";
import { Artifact } from "../viewers/Artifact";
import { ValueCard } from "../viewers/Value";
import { Attempts } from "./Attempts";
import { Conversation } from "./Conversation";
import { Goal } from "./Goal";
import { LogView } from "./LogView";
import { Outcome } from "./Outcome";
import { TaskActions } from "./TaskActions";
import { TaskFacts } from "./TaskFacts";
import { TaskTable } from "./TaskTable";
import { WhyNotRunning } from "./WhyNotRunning";

type Task = Schema<"Task">;

/** A heartbeat makes no event, so a lease has to be polled. */
const LEASE_POLL_MS = 2000;

function Given({ task }: { task: Task }) {
  if (task.source?.kind === "message" && task.input == null)
    return (
      <Card flush>
        <Empty title="A sealed message">Only the worker that claims it can read its body.</Empty>
      </Card>
    );
  if (task.instruction == null && task.input == null && !task.artifacts.length)
    return (
      <Card flush>
        <Empty title="No instruction or input" />
      </Card>
    );
  return (
    <>
      <ValueCard title="Instruction" value={task.instruction} />
      <ValueCard title="Input" value={task.input} />
      {task.artifacts.map((digest) => (
        <Artifact key={digest} digest={digest} />
      ))}
    </>
  );
}

function Related({ task }: { task: Task }) {
  const children = usePaged("/tasks/{id}/children", { path: { id: task.id } });
  return children.data?.items.length ? (
    <Card title="Child tasks" flush>
      <TaskTable page={children} brief empty={null} />
    </Card>
  ) : (
    <Failure of={children} />
  );
}

function Question({ id }: { id: string }) {
  const loaded = useGet("/approvals", { query: { task_id: id, state: "pending", limit: 1 } });
  const asked = loaded.data?.items[0];
  return asked ? (
    <Notice tone="warn">
      <strong>The agent asks:</strong> <a href={`#/approvals/${asked.id}`}>{asked.title}</a>
    </Notice>
  ) : (
    <Failure of={loaded} />
  );
}

function Detail({ task, query }: { task: Task; query: URLSearchParams }) {
  const { id, state, latest_attempt: latest } = task;
  const attemptsLoaded = useAll(
    "/tasks/{id}/attempts",
    { path: { id } },
    state === "active" ? LEASE_POLL_MS : undefined,
  );
  const listed = attemptsLoaded.data ?? [];
  const attempts = [...listed, ...(latest && !listed.some((attempt) => attempt.id === latest.id) ? [latest] : [])].sort(
    (a, b) => a.number - b.number,
  );
  const attempt = attempts.find(({ number }) => String(number) === query.get("attempt")) ?? attempts.at(-1);

  const tabs = [
    ...(attempt ? ["result", "log"] : []),
    "conversation",
    "input",
    ...(task.finished_at ? ["receipt"] : []),
  ];
  // Someone who is watching the work stays with it when the task ends.
  const watched = useRef(false);
  watched.current ||= state === "active";
  // Work on a repository is a coding agent's, whose log is best read as a conversation.
  const atWork = task.workspace && watched.current ? "conversation" : "log";
  const tab =
    choice(query, "view", tabs) ?? (!attempt ? "input" : state === "succeeded" && !watched.current ? "result" : atWork);

  return (
    <Page title={task.title} under="tasks" state={state} actions={<TaskActions task={task} />}>
      <WhyNotRunning task={task} />
      {state === "active" && <Question id={id} />}
      <Split aside={<TaskFacts task={task} attempts={attempts} />}>
        <Failure of={attemptsLoaded} />
        {attempt && <Attempts attempts={attempts} chosen={attempt} />}
        <Goal task={task} attempt={attempt} />
        <Tabs name="view" options={tabs} current={tab} />
        {tab === "result" && (
          <Outcome attempt={attempt} result={attempt?.result ?? (attempt?.id === latest?.id ? task.result : null)} />
        )}
        {attempt && tab === "log" && <LogView key={attempt.id} attemptId={attempt.id} />}
        {tab === "conversation" && <Conversation key={attempt?.id} task={task} attempt={attempt} />}
        {tab === "input" && <Given task={task} />}
        {tab === "receipt" && <Receipt of="tasks" id={id} version={task.version} />}
        <Related task={task} />
      </Split>
    </Page>
  );
}

export function TaskPage({ id, query }: PageProps) {
  return <Await for={useGet("/tasks/{id}", { path: { id } })}>{(task) => <Detail task={task} query={query} />}</Await>;
}
