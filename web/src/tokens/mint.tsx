import type { Schema } from "../api/client";
import type { Scope } from "../api/session";
import { openForm } from "../forms/Form";
import { dateTime } from "../lib/format";
import { Command } from "../ui/Copy";
import { showDialog } from "../ui/Dialog";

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

function reveal({ token, expires_at }: Schema<"MintedToken">) {
  showDialog(
    "Copy the token now",
    <>
      <p class="muted">It is not shown again, and lasts until {dateTime(expires_at)}.</p>
      <Command text={token} what="token" />
    </>,
    "Done",
  );
}

export type Mint = (body: Schema<"CreateToken">) => Promise<Schema<"MintedToken">>;

/** A token is signed, so it cannot be changed: editing one mints its successor. */
export function openMintForm(mint: Mint, like?: Schema<"Token">) {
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
    onSubmit: ({ days, ...rest }) => mint({ ...rest, ttl_seconds: days * 86_400 }),
    onDone: reveal,
  });
}
