import type { ComponentChildren } from "preact";
import type { Schema } from "../api/client";
import type { Paged } from "../api/queries";
import { State } from "../ui/State";
import { Named, PagedTable } from "../ui/Table";
import { Elapsed, Time } from "../ui/values";

export function RunTable({ page, empty }: { page: Paged<Schema<"Run">>; empty: ComponentChildren }) {
  return (
    <PagedTable
      page={page}
      href={({ id }) => `#/runs/${id}`}
      columns={[
        { title: "State", cell: (run) => <State of={run.state} /> },
        { title: "Run", main: true, cell: (run) => <Named name={run.title} note={run.reason} /> },
        { title: "Workflow", minor: true, cell: (run) => run.workflow },
        {
          title: "Took",
          minor: true,
          right: true,
          cell: (run) => <Elapsed from={run.created_at} to={run.finished_at} />,
        },
        { title: "Created", minor: true, right: true, cell: (run) => <Time at={run.created_at} /> },
      ]}
      empty={empty}
    />
  );
}
