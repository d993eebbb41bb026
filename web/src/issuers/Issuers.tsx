import { usePaged } from "../api/queries";
import { NewButton } from "../forms/editor";
import { Empty, Page } from "../ui/layout";
import { NamedList } from "../ui/NamedList";
import { issuerEditor } from "./editor";

export function Issuers() {
  return (
    <Page
      title="Issuers"
      about="Outside identity providers whose tokens this tenant takes."
      actions={<NewButton editor={issuerEditor} />}
    >
      <NamedList
        under="issuers"
        page={usePaged("/issuers", {})}
        columns={[
          { title: "Issuer", minor: true, cell: ({ issuer }) => issuer },
          { title: "Single sign-on", minor: true, cell: ({ sign_in }) => (sign_in ? "Yes" : "No") },
        ]}
        empty={<Empty title="No issuers yet">Only Fencepost’s own tokens are taken.</Empty>}
      />
    </Page>
  );
}
