import { sha256 } from "@noble/hashes/sha2.js";
import { api } from "../api/client";
import { forgetDrafts } from "../api/drafts";
import { forgetSession, session, signIn, signInNotice, type Session } from "../api/session";
import { messageOf } from "../lib/format";
import { place, replace } from "../lib/location";
import { Store } from "../lib/store";

/** True while a code from a link or an issuer is being exchanged, or a session is being ended. */
export const waiting = new Store(false);

const PENDING = "fencepost.oidc";

interface Pending {
  tenant: string;
  issuer: string;
  state: string;
  verifier: string;
  hash: string;
}

const base64url = (bytes: Uint8Array) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
const random = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

/** `ask` has the server set the cookie that goes with the key. */
async function openSession(ask: (key: string) => Promise<unknown>): Promise<Session> {
  const key = random();
  await ask(key);
  return { key };
}

export async function signInWithToken(credentials: { token: string; tenant?: string | null }) {
  signIn(await openSession((key) => api.put("/session", { as: { ...credentials, key } })));
}

/** If the server cannot be told, the cookie is still of no use without its key. */
export async function signOut() {
  // This takes the pages away, so that none of their reads is refused halfway.
  waiting.set(true);
  await api.delete("/session", {}).catch(() => undefined);
  forgetDrafts();
  forgetSession();
  waiting.set(false);
}

export async function startOidc(tenant: string, issuer: string) {
  const pending: Pending = { tenant, issuer, state: random(), verifier: random(), hash: location.hash };
  // Not crypto.subtle, which plain-HTTP hosts lack.
  const code_challenge = base64url(sha256(new TextEncoder().encode(pending.verifier)));
  const body = { tenant, issuer, state: pending.state, code_challenge };
  const { url } = await api.post("/sign-in/oidc/start", { body, as: { tenant } });
  if (!/^https?:\/\//i.test(url)) throw new Error("The issuer's sign-in page is not a web address.");
  sessionStorage.setItem(PENDING, JSON.stringify(pending));
  location.assign(url);
}

async function finishOidc(reply: URLSearchParams): Promise<Session> {
  const pending = JSON.parse(sessionStorage.getItem(PENDING) ?? "null") as Pending | null;
  sessionStorage.removeItem(PENDING);
  replace(pending?.hash ?? "#/");
  if (pending?.state !== reply.get("state")) throw new Error("This sign-in was not started in this tab. Try again.");
  const code = reply.get("code");
  if (!code)
    throw new Error(`The issuer refused: ${reply.get("error_description") ?? reply.get("error") ?? "no reason given"}`);
  const { tenant, issuer, verifier } = pending;
  const body = { tenant, issuer, code, code_verifier: verifier };
  return openSession((key) => api.post("/sign-in/oidc/finish", { body, as: { tenant, key } }));
}

function arrive(exchange: Promise<Session>) {
  waiting.set(true);
  exchange
    .then(signIn)
    .catch((error: unknown) => signInNotice.set(session.value ? "" : messageOf(error)))
    .finally(() => waiting.set(false));
}

function takeLink() {
  if (place.value.path !== "/sign-in") return;
  const code = place.value.query.get("code");
  replace("#/");
  if (code) arrive(openSession((key) => api.post("/sign-in/links/redeem", { body: { code }, as: { key } })));
}

/** Exchanges a code in the URL for a session, having first taken it out of the address bar and the history. */
export function watchArrivals() {
  const reply = new URLSearchParams(location.search);
  if (reply.has("state")) arrive(finishOidc(reply));
  takeLink();
  addEventListener("hashchange", takeLink);
}
