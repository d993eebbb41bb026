import { api, type Schema } from "../api/client";
import { useGet } from "../api/queries";
import { can } from "../api/session";
import { openForm } from "../forms/Form";
import { words } from "../lib/format";
import { Action } from "../ui/Action";
import { Copyable } from "../ui/Copy";
import { Await, Card, Facts } from "../ui/layout";
import { State } from "../ui/State";
import { Elapsed, IdLink } from "../ui/values";
import { Folded, ValueCard } from "../viewers/Value";
import { isCall, kindName } from "./kinds";

interface Props {
  run: Schema<"Run">;
  name: string;
  step: Schema<"RunStep">;
}

function StepActions({ run, name, step }: Props) {
  const path = { id: run.id };
  const retry = () =>
    openForm({
      title: `Retry from ${name}?`,
      about: "This step and all after it are done anew, with whatever they change.",
      submit: "Retry",
      onSubmit: () => api.post("/runs/{id}/retry", { path, body: { from: name } }),
    });
  const resolve = () =>
    openForm<Schema<"ResolveStep">, unknown>({
      title: `Resolve ${name}`,
      about: "Say what came of the call, once you have checked.",
      fields: [
        { key: "outcome", label: "Outcome", options: ["succeeded", "failed"] },
        { key: "item", label: "Item, from 0", kind: "number", when: () => Boolean(step.items) },
        { key: "reason", label: "Reason" },
        { key: "output", label: "Output", kind: "json" },
      ],
      initial: { step: name, outcome: "succeeded" },
      submit: "Resolve",
      onSubmit: (body) => api.post("/runs/{id}/resolve", { path, body }),
    });
  return (
    <>
      {step.state === "running" && step.approval_id && (
        <a class="button primary" href={`#/approvals/${step.approval_id}`}>
          Review
        </a>
      )}
      {step.state === "uncertain" && isCall(step.kind) && can("admin") && <Action run={resolve}>Resolve</Action>}
      {run.finished_at && !run.parent_run_id && can("tasks:write") && <Action run={retry}>Retry from here</Action>}
    </>
  );
}

export function StepPanel({ run, name, step }: Props) {
  const detail = useGet("/runs/{id}/steps/{step}", { path: { id: run.id, step: name } });
  // A `for_each` makes one for each item, and the step names only one of them.
  const whose = !step.items
    ? ""
    : step.reason
      ? "Failed item’s "
      : step.state === "uncertain"
        ? "Uncertain item’s "
        : "Last item’s ";
  const label = (noun: string) => words(whose + noun);
  return (
    <>
      <Card title={`Step ${name}`} actions={<StepActions run={run} name={name} step={step} />}>
        <Facts
          of={{
            State: <State of={step.state} />,
            Reason: step.reason && <div class="reason">{step.reason}</div>,
            Kind: kindName(step.kind),
            Needs: step.needs.join(", "),
            Round: step.round > 1 && step.round,
            Items: step.items && `${step.items.done} of ${step.items.total} done`,
            Took: step.started_at && <Elapsed from={step.started_at} to={step.finished_at} />,
            [label("task")]: step.task_id && <IdLink to="tasks" id={step.task_id} />,
            [label("child run")]: step.run_id && <IdLink to="runs" id={step.run_id} />,
            [label("approval")]: step.approval_id && <IdLink to="approvals" id={step.approval_id} />,
            Callback: step.url && <Copyable text={step.url} what="URL" />,
          }}
        />
      </Card>
      <Await for={detail}>
        {({ input, definition }) => (
          <>
            <ValueCard title={whose ? label("input") : "Step input"} value={input} />
            <ValueCard title="Step output" value={step.output} />
            <Folded title="Definition" value={definition} />
          </>
        )}
      </Await>
    </>
  );
}
