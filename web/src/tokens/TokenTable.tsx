import type { Schema } from "../api/client";
import type { Paged } from "../api/queries";
import { now } from "../lib/clock";
import { actor } from "../lib/format";
import { Copyable } from "../ui/Copy";
import { Empty } from "../ui/layout";
import { State } from "../ui/State";
import { Named, PagedTable, type Column } from "../ui/Table";
import { Chips, Time } from "../ui/values";

type Token = Schema<"Token">;

export function stateOf({ revoked_at, expires_at }: Token): string {
  if (revoked_at) return "revoked";
  return Date.parse(expires_at) < now() ? "expired" : "valid";
}

function Holder({ token: { id, subject, agent, scopes, minted_by } }: { token: Token }) {
  return (
    <div class="whole">
      <div>
        <Named name={subject} note={`${agent ? `for ${agent}, ` : ""}minted by ${actor(minted_by)}`} />
      </div>
      <Chips of={scopes} />
      <Copyable text={id} what="id" />
    </div>
  );
}

export function TokenTable({ page, actions }: { page: Paged<Token>; actions?: Column<Token>["cell"] }) {
  return (
    <PagedTable
      page={page}
      columns={[
        { title: "State", cell: (token) => <State of={stateOf(token)} /> },
        { title: "Subject, scopes and id", main: true, cell: (token) => <Holder token={token} /> },
        { title: "Last used", minor: true, right: true, cell: (token) => <Time at={token.last_used_at} /> },
        { title: "Expires", minor: true, right: true, cell: (token) => <Time at={token.expires_at} /> },
        ...(actions ? [{ title: "Actions", untitled: true, cell: actions }] : []),
      ]}
      empty={<Empty title="No tokens yet" command="fencepost token create --subject build-box --scope tasks:work" />}
    />
  );
}
