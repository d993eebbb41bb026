import { api, type Schema } from "../api/client";
import { omit, withoutRecord, type Editor } from "../forms/editor";
import type { Drafts } from "../forms/fields";

type Spec = Schema<"HookSpec">;

const SCHEMES: Spec["scheme"][] = [
  "github",
  "gitlab",
  "gitea",
  "bitbucket",
  "buildkite",
  "circleci",
  "slack",
  "stripe",
  "standard",
  "hmac",
  "bearer",
];
const signed = ({ scheme }: Drafts<Spec>) => scheme !== "bearer";
const hmac = ({ scheme }: Drafts<Spec>) => scheme === "hmac";

export const hookEditor: Editor<Schema<"Hook">, Spec> = {
  noun: "hook",
  fields: [
    { key: "description", label: "Description" },
    { key: "scheme", label: "Sender", options: SCHEMES, half: true },
    { key: "default_agent", label: "Default agent", placeholder: "For what no route takes", half: true },
    {
      key: "secrets",
      label: "Secrets",
      kind: "lines",
      sensitive: true,
      when: signed,
      hint: "One on each line. They are never shown again; leave this empty to keep the stored ones.",
    },
    { key: "secret_names", label: "Or the names of secrets", kind: "lines", when: signed },
    { key: "header", label: "Signature header", placeholder: "X-Signature", when: hmac },
    { key: "prefix", label: "Signature prefix", when: hmac, half: true },
    { key: "encoding", label: "Encoding", options: ["hex", "base64"], when: hmac, half: true },
    {
      key: "follow_pull_requests",
      label: "Follow pull requests",
      kind: "flag",
      when: ({ scheme }) => scheme === "github" || scheme === "gitea",
      hint: "A push cancels the work that was started for the commit before.",
    },
    {
      key: "forge",
      label: "Forge",
      kind: "json",
      when: ({ scheme }) => scheme === "github" || scheme === "gitea" || scheme === "gitlab",
      hint: "JSON. It lets the hook read its forge and answer there. `fencepost init` sets it up.",
    },
    {
      key: "routes",
      label: "Routes",
      kind: "json",
      placeholder: '[\n  {"when": "event == \'push\'", "agent": "fixer", "title": "Check {{ source.commit }}"}\n]',
      hint: "JSON. They are tried in order, and the first that matches wins.",
    },
  ],
  defaults: { scheme: "github" },
  load: (path) => api.get("/hooks/{name}", { path }),
  read: (hook) => omit(withoutRecord(hook), "url", "secret_count"),
  save: (target, body) => api.put("/hooks/{name}", { ...target, body }),
  remove: (target) => api.delete("/hooks/{name}", target),
  warning: "Its URL stops taking deliveries at once.",
};
