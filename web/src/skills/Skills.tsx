import { usePaged } from "../api/queries";
import { commands } from "../lib/commands";
import { Empty, Page } from "../ui/layout";
import { NamedList } from "../ui/NamedList";

export function Skills() {
  return (
    <Page title="Skills" about="A skill is a folder of instructions and scripts that a task can name.">
      <NamedList
        under="skills"
        page={usePaged("/skills", {})}
        columns={[{ title: "Digest", minor: true, cell: ({ digest }) => <code>{digest.slice(7, 19)}</code> }]}
        empty={<Empty title="No skills yet" command={commands.skill} />}
      />
    </Page>
  );
}
