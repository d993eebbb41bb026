import { api, type Schema } from "../api/client";
import { useGet, usePaged } from "../api/queries";
import { openForm } from "../forms/Form";
import { count } from "../lib/format";
import { go } from "../lib/location";
import { Action } from "../ui/Action";
import { Card, Empty, Failure, Notice, Page } from "../ui/layout";
import { State } from "../ui/State";
import { PagedTable } from "../ui/Table";
import { Time } from "../ui/values";
import { stateOf } from "./state";

function create() {
  openForm<Schema<"CreateTenant">, Schema<"Tenant">>({
    title: "New tenant",
    fields: [
      {
        key: "slug",
        label: "Slug",
        required: true,
        hint: "Lower-case letters, digits, - and _. It is part of its hooks’ URLs.",
      },
    ],
    submit: "Create",
    onSubmit: (body) => api.post("/tenants", { body }),
    onDone: ({ slug }) => go(`#/tenants/${slug}`),
  });
}

function pauseAll() {
  openForm({
    title: "Pause every tenant?",
    about: "They still take tasks, and start no attempt until you resume. Running attempts go on.",
    submit: "Pause all",
    tone: "danger",
    onSubmit: () => api.post("/installation/pause", {}),
  });
}

export function Tenants() {
  const installation = useGet("/installation", {});
  const pausedAt = installation.data?.paused_at;
  const actions = (
    <>
      {installation.data && (
        <Action run={pausedAt ? () => api.post("/installation/resume", {}) : pauseAll}>
          {pausedAt ? "Resume all" : "Pause all"}
        </Action>
      )}
      <Action tone="primary" run={create}>
        New tenant
      </Action>
    </>
  );
  return (
    <Page title="Tenants" about="An operator manages tenants, and sees none of their work." actions={actions}>
      <Failure of={installation} />
      {pausedAt && (
        <Notice tone="warn">
          <strong>The installation is paused.</strong> No tenant has started an attempt since <Time at={pausedAt} />.
        </Notice>
      )}
      <Card flush>
        <PagedTable
          page={usePaged("/tenants", {})}
          href={({ slug }) => `#/tenants/${slug}`}
          columns={[
            { title: "State", cell: (tenant) => <State of={stateOf(tenant)} /> },
            { title: "Tenant", main: true, cell: ({ slug }) => slug },
            { title: "Leases out", right: true, cell: ({ leases }) => count(leases) },
            { title: "Created", right: true, minor: true, cell: ({ created_at }) => <Time at={created_at} /> },
          ]}
          empty={<Empty title="No tenants yet" />}
        />
      </Card>
    </Page>
  );
}
