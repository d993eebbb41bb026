import { useState } from "preact/hooks";
import { api } from "../api/client";
import { signInNotice } from "../api/session";
import { Form } from "../forms/Form";
import { useStore } from "../lib/store";
import { Action } from "../ui/Action";
import { Command } from "../ui/Copy";
import { Notice, useTitle } from "../ui/layout";
import { signInWithToken, startOidc } from "./flows";

const LAST_TENANT = "fencepost.tenant";

function SingleSignOn() {
  const [found, setFound] = useState<{ tenant: string; items: { name: string; description?: string | null }[] }>();
  const find = async ({ tenant }: { tenant: string }) => {
    setFound(undefined);
    const { items } = await api.get("/sign-in/issuers", { query: { tenant }, as: { tenant } });
    const [first, second] = items;
    if (!first) throw new Error("That tenant has no issuer to sign in with.");
    localStorage.setItem(LAST_TENANT, tenant);
    if (second) setFound({ tenant, items });
    else await startOidc(tenant, first.name);
  };
  return (
    <section aria-label="Single sign-on">
      <Form
        fields={[{ key: "tenant", label: "Your tenant", required: true }]}
        initial={{ tenant: localStorage.getItem(LAST_TENANT) ?? "default" }}
        submit="Continue with single sign-on"
        tone="plain"
        onSubmit={find}
      />
      {found?.items.map(({ name, description }) => (
        <Action key={name} run={() => startOidc(found.tenant, name)}>
          Sign in with {description ?? name}
        </Action>
      ))}
    </section>
  );
}

export function SignIn() {
  const notice = useStore(signInNotice);
  useTitle("Sign in");
  return (
    <main class="sign-in">
      <img src="icon.svg" alt="" width={40} height={40} />
      <h1>Sign in to Fencepost</h1>
      {notice && <Notice tone="bad">{notice}</Notice>}
      <div class="card">
        <section aria-label="Token">
          <Form
            fields={[
              { key: "token", label: "Token", kind: "secret", required: true },
              { key: "tenant", label: "Tenant", hint: "Only for a token from an outside issuer." },
            ]}
            submit="Sign in"
            onSubmit={signInWithToken}
          />
        </section>
        <SingleSignOn />
      </div>
      <p class="muted">On the server’s machine, this prints a one-time link:</p>
      <Command text="fencepost dashboard" />
    </main>
  );
}
