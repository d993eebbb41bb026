import { useState } from "preact/hooks";
import { Store, useStore } from "../lib/store";
import { me } from "./session";

const PREFIX = "fencepost.draft ";
const KEPT_MS = 7 * 86_400_000;

interface Stored {
  value: unknown;
  at: number;
}

/** What this tab has read or written. It still serves when the browser's storage is full. */
const known = new Map<string, unknown>();
const changes = new Store(0);
const announce = () => changes.set(changes.value + 1);

addEventListener("storage", ({ key }) => {
  if (key === null) known.clear();
  else if (key.startsWith(PREFIX)) known.delete(key);
  announce();
});

const storedKeys = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
const readStored = (key: string) => JSON.parse(localStorage.getItem(key) ?? "null") as Stored | null;

export function forgetOldDrafts() {
  for (const key of storedKeys()) if (Date.now() - (readStored(key)?.at ?? 0) > KEPT_MS) localStorage.removeItem(key);
}

export const hasDrafts = () => storedKeys().length > 0;

/** Whoever signs out leaves no text behind in the browser. */
export function forgetDrafts() {
  for (const key of storedKeys()) localStorage.removeItem(key);
  known.clear();
}

function store(key: string, value: unknown) {
  try {
    if (value === undefined) localStorage.removeItem(key);
    else localStorage.setItem(key, JSON.stringify({ value, at: Date.now() } satisfies Stored));
  } catch {
    // The storage is full, so the draft lasts only as long as this tab.
  }
}

/**
 * What a person has typed and not yet sent. It outlasts a reload, a move to another page and an expired session, and
 * is shown only to the same person. Setting it to undefined discards it. Without a name, it is not stored.
 */
export function useDraft<T>(name?: string): [T | undefined, (value: T | undefined) => void] {
  useStore(changes);
  const unnamed = useState<T>();
  if (name === undefined) return unnamed;
  const key = PREFIX + JSON.stringify([me.value?.tenant, me.value?.subject, name]);
  if (!known.has(key)) known.set(key, readStored(key)?.value);
  const set = (value: T | undefined) => {
    known.set(key, value);
    store(key, value);
    announce();
  };
  return [known.get(key) as T | undefined, set];
}
