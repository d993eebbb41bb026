import { api, type Schema } from "../api/client";
import { useGet, usePaged } from "../api/queries";
import { openForm } from "../forms/Form";
import { plural } from "../lib/format";
import { go, type PageProps } from "../lib/location";
import { openMintForm } from "../tokens/mint";
import { TokenTable } from "../tokens/TokenTable";
import { Action } from "../ui/Action";
import { Await, Card, Page } from "../ui/layout";
import { Time } from "../ui/values";
import { Limits, Retention } from "./settings";
import { stateOf } from "./state";

function TenantActions({ tenant: { slug, paused_at, suspended_at } }: { tenant: Schema<"Tenant"> }) {
  const path = { slug };
  const suspend = () =>
    openForm({
      title: `Suspend ${slug}?`,
      about: "Its callers and its webhooks are refused until you lift this.",
      submit: "Suspend",
      tone: "danger",
      onSubmit: () => api.post("/tenants/{slug}/suspend", { path }),
    });
  const remove = () =>
    openForm<{ typed: string }, unknown>({
      title: `Delete ${slug}?`,
      about: "All that it has goes, its audit log too. This cannot be undone.",
      // A kept draft would confirm a later deletion by itself.
      fields: [{ key: "typed", label: "Type its slug to confirm", required: true, sensitive: true }],
      submit: "Delete",
      tone: "danger",
      async onSubmit({ typed }) {
        if (typed !== slug) throw new Error(`That is not “${slug}”.`);
        await api.delete("/tenants/{slug}", { path });
      },
      onDone: () => go("#/tenants"),
    });
  return (
    <>
      <Action run={() => api.post(paused_at ? "/tenants/{slug}/resume" : "/tenants/{slug}/pause", { path })}>
        {paused_at ? "Resume" : "Pause"}
      </Action>
      <Action run={suspended_at ? () => api.post("/tenants/{slug}/unsuspend", { path }) : suspend}>
        {suspended_at ? "Lift the suspension" : "Suspend"}
      </Action>
      <Action tone="danger" run={remove}>
        Delete
      </Action>
    </>
  );
}

function TenantTokens({ slug }: { slug: string }) {
  const path = { slug };
  const mint = () => openMintForm((body) => api.post("/tenants/{slug}/tokens", { path, body }));
  return (
    <Card title="Tokens" actions={<Action run={mint}>New token</Action>} flush>
      <TokenTable page={usePaged("/tenants/{slug}/tokens", { path })} />
    </Card>
  );
}

export function TenantPage({ id: slug }: PageProps) {
  return (
    <Await for={useGet("/tenants/{slug}", { path: { slug } })}>
      {(tenant) => (
        <Page
          title={slug}
          under="tenants"
          state={stateOf(tenant)}
          about={
            <>
              Created <Time at={tenant.created_at} />, with {plural(tenant.leases, "lease")} out
            </>
          }
          actions={<TenantActions tenant={tenant} />}
        >
          <div class="pair">
            <Limits slug={slug} />
            <Retention slug={slug} />
          </div>
          <TenantTokens slug={slug} />
        </Page>
      )}
    </Await>
  );
}
