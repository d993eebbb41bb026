import { usePaged } from "../api/queries";
import { NewButton } from "../forms/editor";
import { commands } from "../lib/commands";
import { Card, Empty, Page } from "../ui/layout";
import { State } from "../ui/State";
import { Named, PagedTable } from "../ui/Table";
import { Time } from "../ui/values";
import { scheduleEditor } from "./editor";
import { Timing } from "./Timing";

export function Schedules() {
  return (
    <Page
      title="Schedules"
      about="A schedule makes a task, or starts a run, at each of its ticks."
      actions={<NewButton editor={scheduleEditor} />}
    >
      <Card flush>
        <PagedTable
          page={usePaged("/schedules", {})}
          href={({ name }) => `#/schedules/${name}`}
          columns={[
            {
              title: "Schedule",
              main: true,
              cell: ({ name, description }) => <Named name={name} note={description} />,
            },
            { title: "When", minor: true, cell: (schedule) => <Timing of={schedule} /> },
            { title: "For", minor: true, cell: ({ agent, workflow }) => agent ?? workflow },
            {
              title: "Next",
              right: true,
              cell: ({ paused, next_at }) => (paused ? <State of="paused" /> : <Time at={next_at} />),
            },
          ]}
          empty={
            <Empty title="No schedules yet" command={commands.schedule}>
              Make one here, or from a file.
            </Empty>
          }
        />
      </Card>
    </Page>
  );
}
