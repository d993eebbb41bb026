import { api, type Schema } from "../api/client";
import { omit, withoutRecord, type Editor } from "../forms/editor";
import type { Drafts } from "../forms/fields";
import { labelMap, labelsOf } from "../lib/labels";

type Values = Omit<Schema<"SubscriptionSpec">, "labels"> & { labels?: string[] };

const isWebhook = ({ kind }: Drafts<Values>) => kind === "webhook";
/** Each A2A caller gives its own address, and hears of its own tasks. */
const hasAddress = ({ kind }: Drafts<Values>) => kind !== "a2a";
const isReport = (drafts: Drafts<Values>) => hasAddress(drafts) && !isWebhook(drafts);
const isForge = (drafts: Drafts<Values>) => isReport(drafts) && drafts.kind !== "slack";

export const subscriptionEditor: Editor<Schema<"Subscription">, Values> = {
  noun: "subscription",
  fields: [
    { key: "description", label: "Description" },
    { key: "kind", label: "Kind", options: ["webhook", "github", "gitea", "gitlab", "slack", "a2a"], half: true },
    { key: "agent", label: "Only for agent", placeholder: "Any", half: true },
    {
      key: "url",
      label: "URL",
      when: hasAddress,
      hint: "A webhook’s address, or a forge’s. Leave it empty for GitHub, GitLab or Slack themselves.",
    },
    {
      key: "secrets",
      label: "Signing secrets",
      kind: "lines",
      sensitive: true,
      when: isWebhook,
      hint: "One on each line, as whsec_ and 32 bytes in base64. They are never shown again; leave this empty to keep the stored ones.",
    },
    { key: "secret_names", label: "Or the names of secrets", kind: "lines", when: isWebhook },
    { key: "include_task", label: "Send the task with each event", kind: "flag", when: isWebhook },
    { key: "secret_name", label: "Name of the secret with the token", required: true, when: isReport, half: true },
    { key: "app_id", label: "GitHub App’s id", kind: "number", when: ({ kind }) => kind === "github", half: true },
    { key: "channel", label: "Channel", when: ({ kind }) => kind === "slack", half: true },
    { key: "context", label: "Name of the commit status", placeholder: "fencepost/NAME", when: isForge },
    { key: "include_receipt", label: "End each comment with the receipt", kind: "flag", when: isForge },
    {
      key: "events",
      label: "Events",
      kind: "lines",
      placeholder: "task.*",
      when: hasAddress,
      hint: "One type or family on each line.",
      half: true,
    },
    {
      key: "labels",
      label: "Only with labels",
      kind: "lines",
      placeholder: "name:value",
      when: hasAddress,
      hint: "One on each line.",
      half: true,
    },
  ],
  defaults: { kind: "webhook" },
  load: (path) => api.get("/subscriptions/{name}", { path }),
  read: (subscription) => ({
    ...omit(withoutRecord(subscription), "secret_count", "paused_until", "failing_since", "disabled_reason"),
    labels: labelsOf(subscription.labels),
  }),
  save(target, { labels = [], ...rest }) {
    const typed = labels.map((label) => label.replace(/\s*:\s*/, ":"));
    const all = { ...rest, labels: labelMap(typed) };
    // An `a2a` subscription's events are fixed, and it is never disabled.
    const body = hasAddress({ kind: all.kind }) ? all : omit(all, "events", "disable_after_seconds");
    return api.put("/subscriptions/{name}", { ...target, body });
  },
  remove: (target) => api.delete("/subscriptions/{name}", target),
  warning: "The calls that it has not yet made are dropped.",
};
