import type { ComponentChildren } from "preact";
import type { Paged } from "../api/queries";
import { dig } from "../lib/json";
import { go } from "../lib/location";
import { Await } from "./layout";

export interface Column<T> {
  title: string;
  cell: (item: T) => ComponentChildren;
  /** Takes the spare width, and holds the row's link. */
  main?: boolean;
  /** Left out on a narrow screen. */
  minor?: boolean;
  right?: boolean;
  /** The title is for screen readers alone. */
  untitled?: boolean;
}

interface Props<T> {
  columns: Column<T>[];
  href?: (item: T) => string;
}

const classOf = <T,>(column: Column<T>) =>
  (["main", "minor", "right"] as const).filter((name) => column[name]).join(" ");

/** Rows move as a live list changes. Keyed by id, a button stays with its item instead of passing to another. */
const idOf = (item: unknown) => (dig(item, "id") ?? dig(item, "key")) as string | undefined;

/** The whole row is a target for the pointer. The keyboard has the link inside it. */
function onRowClick(event: MouseEvent, link: string) {
  const handled = event.target instanceof Element && event.target.closest("a, button, input, label");
  if (!handled && !getSelection()?.toString()) go(link);
}

export function Table<T>({ items, columns, href }: Props<T> & { items: T[] }) {
  return (
    <table>
      <thead>
        <tr>
          {columns.map((column) => (
            <th key={column.title} class={classOf(column)}>
              <span class={column.untitled ? "unseen" : undefined}>{column.title}</span>
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {items.map((item, index) => {
          const link = href?.(item);
          return (
            <tr
              key={link ?? idOf(item) ?? index}
              class={link && "linked"}
              onClick={link ? (event) => onRowClick(event, link) : undefined}
            >
              {columns.map((column) => (
                <td key={column.title} class={classOf(column)}>
                  {link && column.main ? (
                    <a class="row-link" href={link}>
                      {column.cell(item)}
                    </a>
                  ) : (
                    column.cell(item)
                  )}
                </td>
              ))}
            </tr>
          );
        })}
      </tbody>
    </table>
  );
}

export function Pager({ page: { previous, next } }: { page: Paged<unknown> }) {
  if (!previous && !next) return null;
  return (
    <div class="pager">
      <button class="button" disabled={!previous} onClick={previous}>
        Previous
      </button>
      <button class="button" disabled={!next} onClick={next}>
        Next
      </button>
    </div>
  );
}

export function PagedTable<T>({ page, empty, ...table }: Props<T> & { page: Paged<T>; empty: ComponentChildren }) {
  return (
    <>
      <Await for={page}>
        {({ items }) =>
          items.length ? (
            <Table items={items} {...table} />
          ) : page.previous || page.next ? (
            <p class="empty muted">Nothing on this page.{page.next && " The next may have more."}</p>
          ) : (
            empty
          )
        }
      </Await>
      <Pager page={page} />
    </>
  );
}

/** A row's name, with a quieter text after it. */
export function Named({ name, note }: { name: string; note?: ComponentChildren }) {
  return (
    <>
      <bdi>{name}</bdi>
      {note && (
        <span class="note" title={typeof note === "string" ? note : undefined}>
          {" "}
          {note}
        </span>
      )}
    </>
  );
}
