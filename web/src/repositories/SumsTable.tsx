import type { ComponentChildren } from "preact";
import type { Schema } from "../api/client";
import type { Paged } from "../api/queries";
import { cost, count } from "../lib/format";
import { linkTo } from "../lib/location";
import { Named, PagedTable } from "../ui/Table";
import { Time } from "../ui/values";
import { approvedText, greenText } from "./figures";

type Group = Schema<"RepositoryGroup">;

interface Props {
  page: Paged<Group>;
  of: "Repository" | "Pull request";
  empty: ComponentChildren;
}

/** A row for each repository, or for each pull request of one. */
export function SumsTable({ page, of, empty }: Props) {
  const nameOf = ({ repository, pull_request }: Group) =>
    of === "Repository" ? (repository ?? "") : pull_request ? `#${pull_request}` : "Outside any pull request";
  const href = ({ repository: name, pull_request }: Group) =>
    linkTo("repositories", { name, pull_request, view: of === "Pull request" && !pull_request ? "all_work" : null });
  return (
    <PagedTable
      page={page}
      href={href}
      columns={[
        { title: of, main: true, cell: (group) => <Named name={nameOf(group)} /> },
        { title: "Runs", right: true, cell: (group) => count(group.count) },
        { title: "Failed", right: true, minor: true, cell: ({ failed }) => count(failed) },
        { title: "Rounds", right: true, minor: true, cell: ({ rounds }) => count(rounds) },
        { title: "Approved", right: true, minor: true, cell: approvedText },
        { title: "Time to green", right: true, minor: true, cell: greenText },
        { title: "Cost", right: true, cell: ({ cost_micros }) => cost(cost_micros) },
        { title: "Last run", right: true, minor: true, cell: ({ last_at }) => <Time at={last_at} /> },
      ]}
      empty={empty}
    />
  );
}
