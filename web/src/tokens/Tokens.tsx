import { api, type Schema } from "../api/client";
import { usePaged } from "../api/queries";
import { openForm } from "../forms/Form";
import { Action } from "../ui/Action";
import { Card, Page } from "../ui/layout";
import { openMintForm, type Mint } from "./mint";
import { stateOf, TokenTable } from "./TokenTable";

type Token = Schema<"Token">;

const mint: Mint = (body) => api.post("/tokens", { body });

function revoke({ id, subject }: Token) {
  openForm({
    title: `Revoke this token of ${subject}?`,
    about: "Every replica refuses it within five seconds.",
    submit: "Revoke",
    tone: "danger",
    onSubmit: () => api.delete("/tokens/{id}", { path: { id } }),
  });
}

function TokenActions({ token }: { token: Token }) {
  return (
    <div class="cell-actions">
      <Action run={() => openMintForm(mint, token)}>Reissue</Action>
      {stateOf(token) === "valid" && (
        <Action tone="danger" run={() => revoke(token)}>
          Revoke
        </Action>
      )}
    </div>
  );
}

export function Tokens() {
  return (
    <Page
      title="Tokens"
      actions={
        <Action tone="primary" run={() => openMintForm(mint)}>
          New token
        </Action>
      }
    >
      <Card flush>
        <TokenTable page={usePaged("/tokens", {})} actions={(token) => <TokenActions token={token} />} />
      </Card>
    </Page>
  );
}
