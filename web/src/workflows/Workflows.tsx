import { usePaged } from "../api/queries";
import { commands } from "../lib/commands";
import { Empty, Page } from "../ui/layout";
import { NamedList } from "../ui/NamedList";

export function Workflows() {
  return (
    <Page title="Workflows" about="A workflow joins tasks, people, waits and calls.">
      <NamedList
        under="workflows"
        page={usePaged("/workflows", {})}
        columns={[
          { title: "Steps", right: true, minor: true, cell: ({ steps }) => Object.keys(steps).length },
          { title: "Version", right: true, minor: true, cell: ({ version }) => version },
        ]}
        empty={<Empty title="No workflows yet" command={commands.workflow} />}
      />
    </Page>
  );
}
