import { api, type Schema } from "../api/client";
import { usePaged } from "../api/queries";
import type { Scope } from "../api/session";
import { openForm } from "../forms/Form";
import { now } from "../lib/clock";
import { dateTime } from "../lib/format";
import { Action } from "../ui/Action";
import { Command } from "../ui/Copy";
import { closeDialog, openDialog } from "../ui/Dialog";
import { Card, Empty, Page } from "../ui/layout";
import { State } from "../ui/State";
import { Named, PagedTable } from "../ui/Table";
import { Chips, Time } from "../ui/values";

type Token = Schema<"Token">;
type Values = Omit<Schema<"CreateToken">, "ttl_seconds"> & { days: number };

const SCOPES: Scope[] = [
  "tasks:read",
  "tasks:write",
  "tasks:work",
  "approvals:decide",
  "config:read",
  "config:write",
  "audit:read",
  "admin",
];

function stateOf({ revoked_at, expires_at }: Token): string {
  if (revoked_at) return "revoked";
  return Date.parse(expires_at) < now() ? "expired" : "valid";
}

function reveal({ token, expires_at }: Schema<"MintedToken">) {
  openDialog(
    "Copy the token now",
    <>
      <p class="muted">It is not shown again, and lasts until {dateTime(expires_at)}.</p>
      <Command text={token} what="token" />
      <div class="form-actions">
        <button class="button primary" onClick={closeDialog}>
          Done
        </button>
      </div>
    </>,
  );
}

/** A token is signed, so it cannot be changed: editing one mints its successor. */
function mint(like?: Token) {
  openForm<Values, Schema<"MintedToken">>({
    title: like ? `Reissue ${like.subject}` : "New token",
    about: like && "A token cannot be changed, so this mints a new one. Revoke the old one once nothing uses it.",
    fields: [
      { key: "subject", label: "Subject", placeholder: "build-box", required: true, hint: "Who or what will hold it." },
      { key: "scopes", label: "Scopes", kind: "checks", options: SCOPES },
      { key: "agent", label: "Only for agent", placeholder: "Any", half: true },
      { key: "days", label: "Days that it lasts", kind: "number", required: true, half: true },
    ],
    initial: { subject: like?.subject, agent: like?.agent, scopes: like?.scopes ?? ["tasks:read"], days: 90 },
    submit: "Create",
    onSubmit: ({ days, ...rest }) => api.post("/tokens", { body: { ...rest, ttl_seconds: days * 86_400 } }),
    onDone: reveal,
  });
}

function revoke({ id, subject }: Token) {
  openForm({
    title: `Revoke this token of ${subject}?`,
    about: "Every replica refuses it within five seconds.",
    submit: "Revoke",
    tone: "danger",
    onSubmit: () => api.delete("/tokens/{id}", { path: { id } }),
  });
}

export function Tokens() {
  return (
    <Page
      title="Tokens"
      actions={
        <Action tone="primary" run={() => mint()}>
          New token
        </Action>
      }
    >
      <Card flush>
        <PagedTable
          page={usePaged("/tokens", {})}
          columns={[
            { title: "State", cell: (token) => <State of={stateOf(token)} /> },
            {
              title: "Subject",
              main: true,
              cell: ({ subject, agent }) => <Named name={subject} note={agent && `for ${agent}`} />,
            },
            { title: "Scopes", minor: true, cell: ({ scopes }) => <Chips of={scopes} /> },
            { title: "Last used", minor: true, right: true, cell: (token) => <Time at={token.last_used_at} /> },
            { title: "Expires", minor: true, right: true, cell: (token) => <Time at={token.expires_at} /> },
            {
              title: "Actions",
              untitled: true,
              cell: (token) => (
                <>
                  <Action run={() => mint(token)}>Reissue</Action>{" "}
                  {stateOf(token) === "valid" && (
                    <Action tone="danger" run={() => revoke(token)}>
                      Revoke
                    </Action>
                  )}
                </>
              ),
            },
          ]}
          empty={
            <Empty title="No tokens yet" command="fencepost token create --subject build-box --scope tasks:work" />
          }
        />
      </Card>
    </Page>
  );
}
