import { api, type Schema } from "../api/client";
import { withoutRecord, type Editor } from "../forms/editor";

export const secretEditor: Editor<Schema<"NamedSecret">, Schema<"SecretSpec">> = {
  noun: "secret",
  scope: "admin",
  fields: [
    { key: "description", label: "Description" },
    {
      key: "value",
      label: "Value",
      kind: "code",
      sensitive: true,
      hint: "It is never shown again. Leave this empty to keep the stored one.",
    },
    {
      key: "hosts",
      label: "Hosts",
      kind: "lines",
      placeholder: "api.github.com",
      hint: "One on each line. It is sent only to these. To add one, give the value again.",
    },
  ],
  defaults: {},
  load: (path) => api.get("/secrets/{name}", { path }),
  read: withoutRecord,
  // A pasted token often ends in a line feed, which no header could carry.
  save: (target, { value, ...rest }) =>
    api.put("/secrets/{name}", { ...target, body: { ...rest, value: value?.trim() } }),
  remove: (target) => api.delete("/secrets/{name}", target),
  warning: "Its value cannot be got back.",
};
