import { usePaged } from "../api/queries";
import type { PageProps } from "../lib/location";
import { Card, Empty, Page } from "../ui/layout";
import { RepositoryPage } from "./RepositoryPage";
import { SumsTable } from "./SumsTable";

function List() {
  return (
    <Page title="Repositories" about="Each repository that a run or a task has worked on.">
      <Card flush>
        <SumsTable
          page={usePaged("/repositories/sums", {})}
          of="Repository"
          empty={
            <Empty title="No work on a repository yet">
              <a href="#/start">Connect a forge</a>
            </Empty>
          }
        />
      </Card>
    </Page>
  );
}

/** A repository's name can hold anything, so it is in the query and not in the path. */
export function Repositories({ query }: PageProps) {
  const name = query.get("name");
  return name ? <RepositoryPage name={name} query={query} /> : <List />;
}
