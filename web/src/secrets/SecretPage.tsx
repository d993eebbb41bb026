import { useGet } from "../api/queries";
import { EditButtons } from "../forms/editor";
import { linkTo, type PageProps } from "../lib/location";
import { Await, Card, Facts, Page } from "../ui/layout";
import { Chips, Time } from "../ui/values";
import { secretEditor } from "./editor";

export function SecretPage({ id: name }: PageProps) {
  return (
    <Await for={useGet("/secrets/{name}", { path: { name } })}>
      {(secret) => (
        <Page
          title={name}
          under="secrets"
          about={secret.description}
          actions={<EditButtons editor={secretEditor} resource={secret} />}
        >
          <Card
            title="Details"
            actions={<a href={linkTo("audit", { type: "secret.*", search: name })}>Who changed it</a>}
          >
            <Facts
              of={{
                Value: "Stored, and never shown",
                "Sent to": secret.hosts.length ? <Chips of={secret.hosts} /> : "Nowhere",
                Version: secret.version,
                Created: <Time at={secret.created_at} />,
                Changed: <Time at={secret.updated_at} />,
              }}
            />
          </Card>
        </Page>
      )}
    </Await>
  );
}
