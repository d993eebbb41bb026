import { api, type Schema } from "../api/client";
import { useGet } from "../api/queries";
import { editSettings } from "../forms/settings";
import { bytes, count, seconds } from "../lib/format";
import { Action } from "../ui/Action";
import { Await, Card, Facts } from "../ui/layout";

const GIB = 1024 ** 3;
const DAY = 86_400;

const inUnits = (value: number | null | undefined, unit: number) => (value == null ? undefined : value / unit);
const fromUnits = (value: number | undefined, unit: number) =>
  value === undefined ? undefined : Math.round(value * unit);

interface LimitValues {
  requests?: number;
  per_seconds?: number;
  queued?: number | null;
  stored?: number;
}

function editLimits(path: { slug: string }) {
  return editSettings<LimitValues>({
    title: "Limits",
    fields: [
      { key: "requests", label: "Requests", kind: "number", placeholder: "No limit", half: true },
      { key: "per_seconds", label: "In this many seconds", kind: "number", placeholder: "60", half: true },
      { key: "queued", label: "Queued tasks", kind: "number", placeholder: "The default", half: true },
      { key: "stored", label: "Storage, in GiB", kind: "decimal", placeholder: "The default", half: true },
    ],
    async load() {
      const limits = await api.get("/tenants/{slug}/limits", { path });
      const { limit: requests, per_seconds } = limits.request_rate ?? {};
      return { requests, per_seconds, queued: limits.max_queued_tasks, stored: inUnits(limits.max_stored_bytes, GIB) };
    },
    save({ requests, per_seconds = 60, queued, stored }) {
      const request_rate = requests === undefined ? undefined : { limit: requests, per_seconds };
      return api.put("/tenants/{slug}/limits", {
        path,
        body: { request_rate, max_queued_tasks: queued, max_stored_bytes: fromUnits(stored, GIB) },
      });
    },
  });
}

export function Limits({ slug }: { slug: string }) {
  return (
    <Card title="Limits" actions={<Action run={() => editLimits({ slug })}>Edit</Action>}>
      <Await for={useGet("/tenants/{slug}/limits", { path: { slug } })}>
        {({ request_rate: rate, max_queued_tasks: queued, max_stored_bytes: stored }) => (
          <Facts
            of={{
              Requests: rate ? `${count(rate.limit)} in ${seconds(rate.per_seconds)}` : "No limit",
              "Queued tasks": queued ? count(queued) : "The default",
              Storage: stored ? bytes(stored) : "The default",
            }}
          />
        )}
      </Await>
    </Card>
  );
}

type Kept = keyof Schema<"Retention">;

const KEPT: [Kept, string][] = [
  ["tasks_seconds", "Tasks"],
  ["events_seconds", "Events"],
  ["receipts_seconds", "Receipts"],
];

const eachKept = <T,>(value: (key: Kept) => T) =>
  Object.fromEntries(KEPT.map(([key]) => [key, value(key)])) as Record<Kept, T>;

function editRetention(path: { slug: string }) {
  return editSettings<Record<Kept, number | undefined>>({
    title: "Retention",
    about: "What is older than this is deleted at once, and cannot be got back.",
    fields: KEPT.map(([key, name]) => ({ key, label: `${name}, in days`, kind: "decimal", placeholder: "Forever" })),
    async load() {
      const retention = await api.get("/tenants/{slug}/retention", { path });
      return eachKept((key) => inUnits(retention[key], DAY));
    },
    save: (days) => api.put("/tenants/{slug}/retention", { path, body: eachKept((key) => fromUnits(days[key], DAY)) }),
  });
}

export function Retention({ slug }: { slug: string }) {
  return (
    <Card title="Retention" actions={<Action run={() => editRetention({ slug })}>Edit</Action>}>
      <Await for={useGet("/tenants/{slug}/retention", { path: { slug } })}>
        {(retention) => (
          <Facts
            of={Object.fromEntries(
              KEPT.map(([key, name]) => [name, retention[key] ? seconds(retention[key]) : "Forever"]),
            )}
          />
        )}
      </Await>
    </Card>
  );
}
