import { api, type Schema } from "../api/client";
import { omit, withoutRecord, type Editor } from "../forms/editor";

type Values = Omit<Schema<"IssuerSpec">, "sign_in"> & { client_id?: string; sign_in_scopes?: string[] | null };

export const issuerEditor: Editor<Schema<"Issuer">, Values> = {
  noun: "issuer",
  scope: "admin",
  fields: [
    { key: "description", label: "Description" },
    {
      key: "issuer",
      label: "Issuer",
      required: true,
      placeholder: "https://login.example.com",
      hint: "Exactly as in its tokens’ iss.",
    },
    { key: "audience", label: "Audience", required: true, half: true },
    { key: "client_id", label: "Client id", placeholder: "For single sign-on", half: true },
    { key: "jwks_url", label: "URL of its keys", placeholder: "Found by discovery" },
    { key: "public_key_pem", label: "Or its public key", kind: "code", placeholder: "-----BEGIN PUBLIC KEY-----" },
    {
      key: "rules",
      label: "Rules",
      kind: "json",
      required: true,
      placeholder: '[\n  {"claims": {"groups": "reviewers"}, "scopes": ["tasks:read", "approvals:decide"]}\n]',
      hint: "JSON. The first whose claims match gives its scopes. A token that matches none is refused.",
    },
  ],
  defaults: {},
  load: (path) => api.get("/issuers/{name}", { path }),
  read: (issuer) => ({
    ...omit(withoutRecord(issuer), "redirect_uri", "sign_in"),
    client_id: issuer.sign_in?.client_id,
    sign_in_scopes: issuer.sign_in?.scopes,
  }),
  save: (target, { client_id, sign_in_scopes: scopes, ...rest }) =>
    api.put("/issuers/{name}", {
      ...target,
      body: { ...rest, sign_in: client_id ? { client_id, scopes } : undefined },
    }),
  remove: (target) => api.delete("/issuers/{name}", target),
  warning: "Its tokens are refused from then on, and whoever signed in with it is signed out.",
};
