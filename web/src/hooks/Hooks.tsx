import { usePaged } from "../api/queries";
import { NewButton } from "../forms/editor";
import { commands } from "../lib/commands";
import { Copyable } from "../ui/Copy";
import { Card, Empty, Page } from "../ui/layout";
import { Named, PagedTable } from "../ui/Table";
import { hookEditor } from "./editor";

export function Hooks() {
  return (
    <Page
      title="Hooks"
      about="A hook verifies a sender’s webhook, and routes it to a task or a run."
      actions={<NewButton editor={hookEditor} />}
    >
      <Card flush>
        <PagedTable
          page={usePaged("/hooks", {})}
          href={({ name }) => `#/hooks/${name}`}
          columns={[
            { title: "Hook", main: true, cell: (hook) => <Named name={hook.name} note={hook.description} /> },
            { title: "Sender", cell: (hook) => hook.scheme },
            { title: "Routes", right: true, cell: (hook) => hook.routes.length },
            { title: "URL", minor: true, cell: (hook) => <Copyable text={hook.url} what="URL" /> },
          ]}
          empty={
            <Empty title="No hooks yet" command={commands.hook}>
              Make one here, or from a file.
            </Empty>
          }
        />
      </Card>
    </Page>
  );
}
