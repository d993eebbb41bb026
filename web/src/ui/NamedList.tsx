import type { ComponentChildren } from "preact";
import type { Paged } from "../api/queries";
import { Card } from "./layout";
import { Named, PagedTable, type Column } from "./Table";
import { Time } from "./values";

interface Props<T> {
  /** The section that has each one's page, such as `skills`. */
  under: string;
  page: Paged<T>;
  /** Those between the name and the time of the last change. */
  columns: Column<T>[];
  empty: ComponentChildren;
}

/** A list of things that have a name, a description and a page of their own. */
export function NamedList<T extends { name: string; description?: string | null; updated_at: string }>(
  props: Props<T>,
) {
  return (
    <Card flush>
      <PagedTable
        page={props.page}
        href={({ name }) => `#/${props.under}/${name}`}
        columns={[
          { title: "Name", main: true, cell: ({ name, description }) => <Named name={name} note={description} /> },
          ...props.columns,
          { title: "Changed", right: true, cell: ({ updated_at }) => <Time at={updated_at} /> },
        ]}
        empty={props.empty}
      />
    </Card>
  );
}
