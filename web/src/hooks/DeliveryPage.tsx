import { useMemo } from "preact/hooks";
import { api } from "../api/client";
import { useLoad } from "../api/queries";
import { can } from "../api/session";
import { openForm } from "../forms/Form";
import { bytes } from "../lib/format";
import { readJson } from "../lib/json";
import { go, type PageProps } from "../lib/location";
import { Action } from "../ui/Action";
import { Copyable } from "../ui/Copy";
import { Await, Card, Facts, Page, Split } from "../ui/layout";
import { toast } from "../ui/Toasts";
import { IdLink, NameLink, Time, WorkLink } from "../ui/values";
import { Folded, ValueCard } from "../viewers/Value";
import { Routing } from "./Routing";

function Body({ text }: { text: string }) {
  const value = useMemo(() => {
    try {
      return readJson(text);
    } catch {
      return text;
    }
  }, [text]);
  return <ValueCard title="Body" value={value} />;
}

export function DeliveryPage({ id }: PageProps) {
  // A delivery never changes, and its body may have 25 MiB.
  const loaded = useLoad(id, (signal) => api.get("/deliveries/{id}", { path: { id }, signal }));
  const replay = () =>
    openForm({
      title: "Replay this delivery?",
      about: "It is routed again, by the hook as it is now, and may start work.",
      submit: "Replay",
      onSubmit: () => api.post("/deliveries/{id}/replay", { path: { id } }),
      onDone({ delivery_id, outcome }) {
        toast(outcome === "duplicate" ? "That was a duplicate, so nothing new was made." : "Replayed.");
        go(`#/deliveries/${delivery_id}`);
      },
    });
  return (
    <Await for={loaded}>
      {(delivery) => (
        <Page
          title={`${delivery.event ?? "Delivery"} to ${delivery.hook}`}
          under={can("config:read") ? "hooks" : undefined}
          state={delivery.outcome}
          actions={can("tasks:write") && <Action run={replay}>Replay</Action>}
        >
          <Split
            aside={
              <Card title="Details">
                <Facts
                  of={{
                    Hook: <NameLink to="hooks" name={delivery.hook} />,
                    Received: <Time at={delivery.received_at} />,
                    Became: (delivery.task_id ?? delivery.run_id) && <WorkLink of={delivery} />,
                    "Replay of": delivery.replay_of && <IdLink to="deliveries" id={delivery.replay_of} />,
                    Path: delivery.path,
                    Query: delivery.query,
                    Size: bytes(delivery.body_bytes),
                    Id: <Copyable text={id} what="id" />,
                  }}
                />
              </Card>
            }
          >
            <Card title="Routing">
              <Routing of={delivery} />
            </Card>
            {delivery.body && <Body text={delivery.body} />}
            <ValueCard title="Body, in base64" value={delivery.body_base64} />
            <Folded title="Headers" value={delivery.headers} />
          </Split>
        </Page>
      )}
    </Await>
  );
}
