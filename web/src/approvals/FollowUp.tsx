import type { Schema } from "../api/client";
import { useGet } from "../api/queries";
import { textAt } from "../lib/json";
import { WhyNotRunning } from "../tasks/WhyNotRunning";
import { Await, Card, Notice } from "../ui/layout";
import { State, toneOf } from "../ui/State";
import { IdLink } from "../ui/values";
import { Visible } from "../viewers/Visible";

type Approval = Schema<"Approval">;
type Run = Schema<"Run">;

/** A task's state, with the commit that it pushed or the reason why it has not. */
function TaskProgress({ id }: { id: string }) {
  return (
    <Await for={useGet("/tasks/{id}", { path: { id } })}>
      {(task) => {
        // From the attempt and never from the result, which an agent could give the runner's shape.
        const pushed = (key: string) => textAt(task.latest_attempt?.observed, `published.${key}`);
        return (
          <>
            <div class="row">
              <a href={`#/tasks/${id}`}>
                <Visible text={task.title} />
              </a>
              <State of={task.state} pill />
            </div>
            {pushed("commit") && (
              <p class="reason">
                <strong>Pushed</strong> as <code>{pushed("commit")}</code> to <code>{pushed("branch")}</code>
              </p>
            )}
            <WhyNotRunning task={task} />
          </>
        );
      }}
    </Await>
  );
}

function StepProgress({ run, name, step }: { run: Run; name: string; step: Schema<"RunStep"> }) {
  const opened = step.kind === "pull_request" ? textAt(step.output, "url") : undefined;
  const taskId = step.items ? undefined : step.task_id;
  return (
    <li class={toneOf(step.state)}>
      <div class="row">
        <a href={`#/runs/${run.id}?step=${name}`}>
          <strong>{name}</strong>
          {step.round > 1 && `, round ${step.round}`}
        </a>
        {!taskId && <State of={step.state} pill />}
        {step.run_id && <IdLink to="runs" id={step.run_id} />}
        {step.approval_id && step.state === "running" && <a href={`#/approvals/${step.approval_id}`}>Review it</a>}
        {opened && /^https?:\/\//.test(opened) && <a href={opened}>See the pull request</a>}
      </div>
      {taskId ? <TaskProgress id={taskId} /> : step.reason && <div class="reason muted">{step.reason}</div>}
    </li>
  );
}

function RunProgress({ run, since }: { run: Run; since: string }) {
  const startOf = ({ started_at }: Schema<"RunStep">) => Date.parse(started_at ?? "");
  const steps = Object.entries(run.steps ?? {})
    .filter(([, step]) => startOf(step) >= Date.parse(since))
    .sort(([, a], [, b]) => startOf(a) - startOf(b));
  return (
    <>
      {steps.length > 0 && (
        <ol class="timeline">
          {steps.map(([name, step]) => (
            <StepProgress key={name} run={run} name={name} step={step} />
          ))}
        </ol>
      )}
      <div class="row">
        <a href={`#/runs/${run.id}`}>The run</a> <State of={run.state} pill />
        {run.parent_run_id && <a href={`#/runs/${run.parent_run_id}`}>See the run that it is part of</a>}
      </div>
      {run.reason && (
        <Notice tone={run.state === "failed" ? "bad" : "idle"}>
          <div class="reason">{run.reason}</div>
        </Notice>
      )}
    </>
  );
}

interface Props {
  approval: Approval;
  run?: Run;
  /** The same step's approval in the round after this one. */
  next?: Approval;
}

/** What has come of an approval that is no longer pending. It follows the work as that goes on. */
export function FollowUp({ approval: { task_id, decided_at, expires_at }, run, next }: Props) {
  if (next) {
    return (
      <Card title="What followed">
        <div class="row">
          <a class="button primary" href={`#/approvals/${next.id}`}>
            Go to the next round
          </a>
          <State of={next.state === "pending" ? "needs_decision" : next.state} pill />
        </div>
      </Card>
    );
  }
  if (!run && !task_id) return null;
  return (
    <Card title="What followed">
      {run ? <RunProgress run={run} since={decided_at ?? expires_at} /> : task_id && <TaskProgress id={task_id} />}
    </Card>
  );
}
