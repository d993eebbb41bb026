import { usePaged } from "../api/queries";
import { NewButton } from "../forms/editor";
import { Empty, Page } from "../ui/layout";
import { NamedList } from "../ui/NamedList";
import { secretEditor } from "./editor";

export function Secrets() {
  return (
    <Page
      title="Secrets"
      about="Hooks, subscriptions and workflows use these by name. Nobody can read a value back."
      actions={<NewButton editor={secretEditor} />}
    >
      <NamedList
        under="secrets"
        page={usePaged("/secrets", {})}
        columns={[{ title: "Sent to", minor: true, cell: ({ hosts }) => hosts.join(", ") || "Nowhere" }]}
        empty={<Empty title="No secrets yet" />}
      />
    </Page>
  );
}
