import type { Schema } from "../api/client";
import { useGet, usePaged } from "../api/queries";
import { can } from "../api/session";
import { EditButtons } from "../forms/editor";
import { commands } from "../lib/commands";
import { plural, seconds } from "../lib/format";
import { choice, type PageProps } from "../lib/location";
import { Command } from "../ui/Copy";
import { Tabs } from "../ui/filters";
import { Await, Card, Empty, Facts, Failure, Page } from "../ui/layout";
import { State } from "../ui/State";
import { Named, PagedTable, Table } from "../ui/Table";
import { Chips, Time, WorkLink } from "../ui/values";
import { ValueCard } from "../viewers/Value";
import { hookEditor } from "./editor";
import { routeName, routeTaken } from "./Routing";
import { Tester } from "./Tester";

type Hook = Schema<"Hook">;

function Deliveries({ hook: { name, scheme }, errors }: { hook: Hook; errors: boolean }) {
  return (
    <Card flush>
      <PagedTable
        page={usePaged("/hooks/{name}/deliveries", {
          path: { name },
          query: { outcome: errors ? "error" : undefined },
        })}
        href={({ id }) => `#/deliveries/${id}`}
        columns={[
          { title: "Outcome", cell: ({ outcome }) => <State of={outcome} /> },
          {
            title: "Event",
            main: true,
            cell: ({ event, detail, replay_of }) => (
              <Named name={(event ?? "Delivery") + (replay_of ? " (replay)" : "")} note={detail} />
            ),
          },
          { title: "Route", minor: true, cell: (delivery) => <code>{routeTaken(delivery)}</code> },
          { title: "Became", minor: true, cell: (delivery) => <WorkLink of={delivery} /> },
          { title: "Received", right: true, cell: ({ received_at }) => <Time at={received_at} /> },
        ]}
        empty={
          errors ? (
            <Empty title="No errors" />
          ) : (
            <Empty title="No deliveries yet" command={commands.delivery(name, scheme !== "bearer")}>
              Give the sender the URL above, or send one yourself.
            </Empty>
          )
        }
      />
    </Card>
  );
}

function Refusals({ name }: { name: string }) {
  const loaded = useGet("/hooks/{name}/refusals", { path: { name } });
  const { data } = loaded;
  if (!data?.count) return <Failure of={loaded} />;
  return (
    <Card
      title={plural(data.count, "refused request")}
      actions={<span class="muted">These were not stored</span>}
      flush
    >
      <Table
        items={data.recent}
        columns={[
          { title: "Code", minor: true, cell: ({ code }) => <code>{code}</code> },
          { title: "Why", main: true, cell: ({ detail }) => detail },
          { title: "When", right: true, cell: ({ at }) => <Time at={at} /> },
        ]}
      />
    </Card>
  );
}

function Forge({ forge }: { forge: Schema<"ForgeSettings"> }) {
  return (
    <Card title="Forge">
      <Facts
        of={{
          Address: forge.url,
          Repositories: <Chips of={forge.repositories} />,
          Mention: forge.mention && `@${forge.mention}`,
          "Its token": forge.secret_name,
          "Asked every": forge.poll_seconds && seconds(forge.poll_seconds),
        }}
      />
    </Card>
  );
}

function Routes({ hook: { routes, default_agent } }: { hook: Hook }) {
  return (
    <>
      {routes.map((route, index) => (
        <ValueCard key={index} title={routeName(index)} value={route} />
      ))}
      <p class="muted">What no route takes {default_agent ? `goes to ${default_agent}` : "is stored as unmatched"}.</p>
    </>
  );
}

export function HookPage({ id: name, query }: PageProps) {
  const tabs = [...(can("tasks:read") ? ["deliveries", "errors"] : []), "routes", "tester"];
  const tab = choice(query, "view", tabs) ?? tabs[0];
  return (
    <Await for={useGet("/hooks/{name}", { path: { name } })}>
      {(hook) => (
        <Page
          title={name}
          under="hooks"
          about={[hook.description, `Sender: ${hook.scheme}`].filter(Boolean).join(" · ")}
          actions={<EditButtons editor={hookEditor} resource={hook} />}
        >
          <Command text={hook.url} what="URL" />
          {hook.forge && <Forge forge={hook.forge} />}
          <Tabs name="view" options={tabs} current={tab} />
          {(tab === "deliveries" || tab === "errors") && (
            <>
              <Deliveries hook={hook} errors={tab === "errors"} />
              <Refusals name={name} />
            </>
          )}
          {tab === "routes" && <Routes hook={hook} />}
          {tab === "tester" && <Tester hook={hook} />}
        </Page>
      )}
    </Await>
  );
}
