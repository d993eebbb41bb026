import type { ComponentChildren } from "preact";
import type { Schema } from "../api/client";
import type { Paged } from "../api/queries";
import { State } from "../ui/State";
import { Named, PagedTable, type Column } from "../ui/Table";
import { Elapsed, Time } from "../ui/values";
import { BLOCKS } from "./WhyNotRunning";

type Task = Schema<"Task">;

interface Props {
  page: Paged<Task>;
  empty: ComponentChildren;
  /** A column before the others. */
  lead?: Column<Task>;
  /** For half a page. */
  brief?: boolean;
}

export function TaskTable({ page, empty, lead, brief }: Props) {
  const details: Column<Task>[] = [
    { title: "Agent", minor: true, cell: (task) => task.agent ?? <span class="muted">Unassigned</span> },
    { title: "Attempts", minor: true, right: true, cell: (task) => task.latest_attempt?.number },
    {
      title: "Ran for",
      minor: true,
      right: true,
      cell: ({ latest_attempt: last }) => last && <Elapsed from={last.started_at} to={last.finished_at} />,
    },
  ];
  const columns: Column<Task>[] = [
    ...(lead ? [lead] : []),
    { title: "State", cell: (task) => <State of={task.state} /> },
    {
      title: "Task",
      main: true,
      cell: (task) => <Named name={task.title} note={task.blocked_by ? BLOCKS[task.blocked_by.kind] : task.reason} />,
    },
    ...(brief ? [] : details),
    { title: "Created", minor: true, right: true, cell: (task) => <Time at={task.created_at} /> },
  ];
  return <PagedTable page={page} columns={columns} href={({ id }) => `#/tasks/${id}`} empty={empty} />;
}
