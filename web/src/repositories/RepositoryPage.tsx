import type { Schema } from "../api/client";
import { useGet, usePaged } from "../api/queries";
import { cost, count } from "../lib/format";
import { choice, linkTo } from "../lib/location";
import { Tabs } from "../ui/filters";
import { Await, Card, Empty, Page } from "../ui/layout";
import { State } from "../ui/State";
import { Named, PagedTable } from "../ui/Table";
import { Time } from "../ui/values";
import { approvedText, greenText } from "./figures";
import { SumsTable } from "./SumsTable";

const VIEWS = ["pull_requests", "all_work"] as const;

interface Place {
  repository: string;
  pull_request?: number;
}

function Tiles({ total }: { total: Schema<"RepositorySums"> }) {
  const figures = {
    Runs: count(total.count),
    Rounds: count(total.rounds),
    Cost: cost(total.cost_micros),
    "Fixes approved": approvedText(total),
    "Time to green": greenText(total),
  };
  return (
    <dl class="tiles five">
      {Object.entries(figures).map(([name, figure]) => (
        <div key={name} class="card tile">
          <dt>{name}</dt>
          <dd>
            <strong>{figure}</strong>
          </dd>
        </div>
      ))}
    </dl>
  );
}

function Work({ place }: { place: Place }) {
  const noteOn = ({ pull_request, agent }: Schema<"RepositoryWork">) =>
    [!place.pull_request && pull_request && `#${pull_request}`, agent].filter(Boolean).join(" · ");
  return (
    <PagedTable
      page={usePaged("/repositories/work", { query: place })}
      href={({ run_id, task_id }) => (run_id ? `#/runs/${run_id}` : `#/tasks/${task_id ?? ""}`)}
      columns={[
        {
          title: "State",
          cell: ({ state, approval_id: id }) =>
            id ? (
              <a href={`#/approvals/${id}`}>
                <State of="needs_decision" />
              </a>
            ) : (
              <State of={state} />
            ),
        },
        { title: "Run or task", main: true, cell: (work) => <Named name={work.title} note={noteOn(work)} /> },
        { title: "Rounds", right: true, minor: true, cell: ({ rounds }) => rounds },
        { title: "Approved", right: true, minor: true, cell: approvedText },
        { title: "Time to green", right: true, minor: true, cell: greenText },
        { title: "Cost", right: true, cell: ({ cost_micros }) => cost(cost_micros) },
        { title: "Began", right: true, minor: true, cell: ({ created_at }) => <Time at={created_at} /> },
      ]}
      empty={<Empty title="No work here yet" />}
    />
  );
}

function PullRequests({ repository }: Place) {
  const page = usePaged("/repositories/sums", { query: { repository, group_by: ["pull_request"] } });
  return <SumsTable page={page} of="Pull request" empty={<Empty title="No work here yet" />} />;
}

/** The page of a repository, or of one of its pull requests. */
export function RepositoryPage({ name, query }: { name: string; query: URLSearchParams }) {
  const number = Number(query.get("pull_request")) || undefined;
  const place: Place = { repository: name, pull_request: number };
  const view = number ? "all_work" : (choice(query, "view", VIEWS) ?? "pull_requests");
  return (
    <Page
      title={number ? `${name}#${number}` : name}
      under="repositories"
      above={number ? { href: linkTo("repositories", { name }), title: name } : undefined}
      actions={
        !number && (
          <a class="button" href={linkTo("trends", { by: "repository", repository: name })}>
            Trends
          </a>
        )
      }
    >
      <Await for={useGet("/repositories/sums", { query: place })}>{({ total }) => <Tiles total={total} />}</Await>
      {!number && <Tabs name="view" options={VIEWS} current={view} />}
      <Card flush>{view === "all_work" ? <Work place={place} /> : <PullRequests repository={name} />}</Card>
    </Page>
  );
}
