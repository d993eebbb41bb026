import { api, type Schema } from "../api/client";
import { budgetsField } from "../budgets/field";
import { withoutRecord, type Editor } from "../forms/editor";

export const agentEditor: Editor<Schema<"Agent">, Schema<"AgentSpec">> = {
  noun: "agent",
  fields: [
    { key: "description", label: "Description" },
    { key: "instruction", label: "Standing instruction", kind: "prose", hint: "Every task’s worker gets it." },
    { key: "lease_seconds", label: "Lease, in seconds", kind: "number", placeholder: "60", half: true },
    { key: "timeout_seconds", label: "Timeout, in seconds", kind: "number", placeholder: "3600", half: true },
    { key: "max_attempts", label: "Attempts", kind: "number", placeholder: "3", half: true },
    { key: "retry_backoff_seconds", label: "Backoff, in seconds", kind: "number", placeholder: "5", half: true },
    { key: "max_concurrency", label: "Tasks at once", kind: "number", placeholder: "No limit", half: true },
    { key: "on_expiry", label: "When a lease runs out", options: ["retry", "fail", "hold"], half: true },
    { key: "requires_approval", label: "Each task needs an approval", kind: "flag" },
    { key: "a2a", label: "Take tasks over A2A", kind: "flag", hint: "Its name and description are then public." },
    { key: "topics", label: "Topics", kind: "lines", hint: "One on each line. It gets the messages sent to these." },
    budgetsField(),
  ],
  defaults: { on_expiry: "retry" },
  load: (path) => api.get("/agents/{name}", { path }),
  read: withoutRecord,
  save: (target, body) => api.put("/agents/{name}", { ...target, body }),
  remove: (target) => api.delete("/agents/{name}", target),
  warning: "Its finished tasks stay. Deliveries that a hook routes to it will end in an error.",
};
