import { api, type Schema } from "../api/client";
import { readAll } from "../api/queries";
import { can } from "../api/session";
import { openForm } from "../forms/Form";
import { Action } from "../ui/Action";
import { changeChosen, TAKES } from "./bulk";

export function TaskActions({ task: { id, state, agent, source, approval_id } }: { task: Schema<"Task"> }) {
  const resolve = () =>
    openForm<Schema<"ResolveTask">, unknown>({
      title: "Resolve this task",
      about: "Say what came of it, once you have checked.",
      fields: [
        { key: "outcome", label: "Outcome", options: ["succeeded", "failed"] },
        { key: "reason", label: "Reason" },
        { key: "result", label: "Result", kind: "json" },
      ],
      initial: { outcome: "succeeded" },
      submit: "Resolve",
      onSubmit: (body) => api.post("/tasks/{id}/resolve", { path: { id }, body }),
    });
  const assign = async () => {
    const names = can("config:read") ? (await readAll("/agents", {})).map(({ name }) => name) : [];
    openForm<Schema<"AssignTask">, unknown>({
      title: agent ? "Give this task to another agent" : "Assign this task",
      about: approval_id && "Its approval names the agent, so the task may have to be approved again.",
      fields: [{ key: "agent", label: "Agent", required: true, suggestions: names.filter((name) => name !== agent) }],
      submit: "Assign",
      onSubmit: (body) => api.post("/tasks/{id}/assign", { path: { id }, body }),
    });
  };

  if (!can("tasks:write")) return null;
  const unfinished = TAKES.cancel.includes(state);
  // A step's finished task is retried through its run.
  const retries = TAKES.retry.includes(state) && (unfinished || !source?.run_id || source.parent_task_id);
  return (
    <>
      {state === "uncertain" && can("admin") && (
        <Action tone="primary" run={resolve}>
          Resolve
        </Action>
      )}
      {(state === "waiting" || state === "ready") && (
        <Action tone={agent ? undefined : "primary"} run={assign}>
          {agent ? "Reassign" : "Assign"}
        </Action>
      )}
      {retries && <Action run={() => changeChosen("retry", [id])}>Retry</Action>}
      {unfinished && (
        <Action tone="danger" run={() => changeChosen("cancel", [id])}>
          Cancel
        </Action>
      )}
    </>
  );
}
