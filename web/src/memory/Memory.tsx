import type { Schema } from "../api/client";
import { usePaged } from "../api/queries";
import { can, me } from "../api/session";
import { writeJson } from "../lib/json";
import type { PageProps } from "../lib/location";
import { Action } from "../ui/Action";
import { showDialog } from "../ui/Dialog";
import { appliedQuery, Filter } from "../ui/filters";
import { Card, Empty, Page } from "../ui/layout";
import { Named, PagedTable } from "../ui/Table";
import { Time } from "../ui/values";
import { Value } from "../viewers/Value";
import { addValue, deleteValue, editValue } from "./forms";

type Entry = Schema<"MemoryEntry">;

const TENANTS = "_tenant";

const scopeOf = (query: URLSearchParams) => query.get("agent") ?? me.value?.agent ?? TENANTS;

function Key({ entry: { key, value } }: { entry: Entry }) {
  const show = () =>
    showDialog(
      key,
      <div class="card">
        <Value label="Value" value={writeJson(value, 2)} />
      </div>,
    );
  return (
    <button class="row-link cell-wide" onClick={show}>
      <Named name={key} note={writeJson(value).slice(0, 200)} />
    </button>
  );
}

export function Memory({ query }: PageProps) {
  const scope = scopeOf(query);
  const prefix = query.get("prefix") ?? undefined;
  const writes = can("tasks:write");
  const actions = (entry: Entry) => (
    <div class="cell-actions">
      <Action run={() => editValue(scope, entry)}>Edit</Action>
      <Action tone="danger" run={() => deleteValue(scope, entry)}>
        Delete
      </Action>
    </div>
  );
  return (
    <Page
      title="Memory"
      about={`What agents and workflows keep between tasks. This is ${scope === TENANTS ? "what the whole tenant shares" : `the memory of ${scope}`}.`}
      actions={
        writes && (
          <Action tone="primary" run={() => addValue(scopeOf(appliedQuery()))}>
            New value
          </Action>
        )
      }
    >
      <div class="toolbar">
        <Filter name="agent" query={query} placeholder="shared by all" />
        <Filter name="prefix" query={query} placeholder="any" />
      </div>
      <Card flush>
        <PagedTable
          page={usePaged("/memory/{scope}", { path: { scope }, query: { prefix } })}
          columns={[
            { title: "Key", main: true, cell: (entry) => <Key entry={entry} /> },
            { title: "Expires", right: true, minor: true, cell: ({ expires_at }) => <Time at={expires_at} /> },
            { title: "Changed", right: true, minor: true, cell: ({ updated_at }) => <Time at={updated_at} /> },
            ...(writes ? [{ title: "Actions", untitled: true, cell: actions }] : []),
          ]}
          empty={<Empty title={prefix ? "No key starts with that" : "Nothing is kept here yet"} />}
        />
      </Card>
    </Page>
  );
}
