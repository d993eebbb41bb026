import { api, type Schema } from "../api/client";
import { can } from "../api/session";
import { openForm } from "../forms/Form";
import { Action } from "../ui/Action";
import { confirmChange, TAKES } from "./bulk";

export function TaskActions({ task: { id, state, agent, source } }: { task: Schema<"Task"> }) {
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
  const assign = () =>
    openForm<Schema<"AssignTask">, unknown>({
      title: "Assign this task",
      fields: [{ key: "agent", label: "Agent", required: true }],
      submit: "Assign",
      onSubmit: (body) => api.post("/tasks/{id}/assign", { path: { id }, body }),
    });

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
      {unfinished && !agent && (
        <Action tone="primary" run={assign}>
          Assign
        </Action>
      )}
      {retries && <Action run={() => confirmChange("retry", [id])}>Retry</Action>}
      {unfinished && (
        <Action tone="danger" run={() => confirmChange("cancel", [id])}>
          Cancel
        </Action>
      )}
    </>
  );
}
