import { Store } from "../lib/store";
import type { Schema } from "./client";

export interface Session {
  token: string;
  tenant?: string | null;
}

const KEY = "fencepost.session";

function stored(): Session | null {
  try {
    return JSON.parse(localStorage.getItem(KEY) ?? "null") as Session | null;
  } catch {
    return null;
  }
}

/** Kept in local storage, so that a link opened in a new tab works, and tabs sign in and out together. */
export const session = new Store(stored());
addEventListener("storage", (event) => {
  if (event.key === KEY || event.key === null) session.set(stored());
});

/** Why the sign-in page is showing, if that needs saying. */
export const signInNotice = new Store("");

export function signIn({ token, tenant }: Session) {
  localStorage.setItem(KEY, JSON.stringify({ token, tenant }));
  signInNotice.set("");
  session.set({ token, tenant });
}

export function signOut(notice = "") {
  localStorage.removeItem(KEY);
  signInNotice.set(notice);
  session.set(null);
}

/** Who the session is. It is known before any page renders. */
export const me = new Store<Schema<"Me"> | null>(null);
session.subscribe(() => me.set(null));

export type Scope = Schema<"Scope">;

/** Whether the token has any of these scopes. */
export function can(...scopes: Scope[]): boolean {
  const held = me.value?.scopes ?? [];
  const implied = (scope: Scope) => held.includes("admin") && scope !== "operator" && scope !== "metrics:read";
  return scopes.some((scope) => held.includes(scope) || implied(scope));
}
