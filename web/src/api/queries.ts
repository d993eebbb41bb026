import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../lib/format";
import { api, type Options, type PathOf, type Reply } from "./client";
import { onChange } from "./live";

export interface Loaded<T> {
  data?: T;
  error?: string;
  /** Reads it again at once. */
  retry?: () => void;
}

interface Freshness {
  /** Prefixes of the event types that may change it. */
  events: string[];
  /** Some changes, such as heartbeats, have no event. */
  pollMs?: number;
}

/**
 * Loads whenever `key` changes, and not at all while it is null. With `freshness` it keeps the data current, one
 * request at a time, and holds on to the last good data through errors.
 */
export function useLoad<T>(
  key: string | null,
  load: (signal: AbortSignal) => Promise<T>,
  freshness?: Freshness,
): Loaded<T> {
  const [state, setState] = useState<Loaded<T> & { key?: string }>({});
  const latest = useRef({ load, reload: () => {} });
  latest.current.load = load;

  useEffect(() => {
    if (key === null) return;
    const controller = new AbortController();
    const { signal } = controller;
    let queue = Promise.resolve();
    let queued = false;
    const run = async () => {
      queued = false;
      try {
        signal.throwIfAborted();
        const data = await latest.current.load(signal);
        if (!signal.aborted) setState({ key, data });
      } catch (error) {
        if (!signal.aborted)
          setState((old) => ({ key, data: old.key === key ? old.data : undefined, error: messageOf(error) }));
      }
    };
    latest.current.reload = () => {
      if (!queued) queue = queue.then(run);
      queued = true;
    };
    latest.current.reload();
    return () => controller.abort();
  }, [key]);

  const events = freshness && JSON.stringify(freshness.events);
  const pollMs = freshness?.pollMs ?? 15_000;
  useEffect(() => {
    if (events === undefined) return;
    const reload = () => {
      if (!document.hidden) latest.current.reload();
    };
    const timer = setInterval(reload, pollMs);
    const unsubscribe = onChange(JSON.parse(events) as string[], reload);
    return () => {
      clearInterval(timer);
      unsubscribe();
    };
  }, [events, pollMs]);

  const retry = () => {
    setState((old) => ({ ...old, error: undefined }));
    latest.current.reload();
  };
  return state.key === key ? { ...state, retry } : {};
}

export const WORK = ["task.", "attempt.", "approval.", "agent."];

/** What may change a resource, by the first segment of its path. Any event may change the others. */
const CHANGED_BY: Record<string, string[]> = {
  tasks: WORK,
  attempts: WORK,
  queues: ["tenant.", ...WORK],
  stats: WORK,
  usage: WORK,
  runs: ["run.", ...WORK],
  // These sums are too dear to follow a busy tenant's events, so they are only polled.
  repositories: [],
  approvals: ["approval."],
  agents: ["agent."],
  hooks: ["hook.", "delivery."],
  deliveries: ["delivery."],
  runners: ["runner."],
  schedules: ["schedule."],
  tokens: ["token."],
  workflows: ["workflow."],
  skills: ["skill."],
  secrets: ["secret."],
  issuers: ["issuer."],
};

const changesOf = (path: string) => CHANGED_BY[path.split("/")[1] ?? ""] ?? [""];

type Get = PathOf<"get">;

/** A resource, kept current. With null for `options`, nothing is read. */
export function useGet<P extends Get>(path: P, options: Options<"get", P> | null, pollMs?: number) {
  return useLoad<Reply<"get", P>>(
    options ? path + JSON.stringify(options) : null,
    (signal) => api.get(path, { ...(options as Options<"get", P>), signal }),
    { events: changesOf(path), pollMs },
  );
}

export interface Paged<T> extends Loaded<{ items: T[] }> {
  previous?: () => void;
  next?: () => void;
}

/** The cursors that led to the current page. They are forgotten when `key` changes. */
export function useCursors(key: string) {
  const [state, setState] = useState({ key, trail: [] as string[] });
  const trail = state.key === key ? state.trail : [];
  return {
    cursor: trail.at(-1),
    controls: (next?: string | null) => ({
      previous: trail.length ? () => setState({ key, trail: trail.slice(0, -1) }) : undefined,
      next: next ? () => setState({ key, trail: [...trail, next] }) : undefined,
    }),
  };
}

type ItemOf<P extends Get> = Reply<"get", P> extends { items: (infer Item)[] } ? Item : never;

/** One page of a list at a time, so that its length never matters. */
export function usePaged<P extends Get>(path: P, options: Options<"get", P> | null): Paged<ItemOf<P>> {
  const { cursor, controls } = useCursors(path + JSON.stringify(options));
  const query = { ...options?.query, cursor };
  const page = useGet(path, options ? { ...options, query } : null) as Loaded<{
    items: ItemOf<P>[];
    next_cursor: string | null;
  }>;
  return { ...page, ...controls(page.data?.next_cursor) };
}

/** Every item of a list, however many pages that takes. */
export async function readAll<P extends Get>(path: P, options: Options<"get", P>): Promise<ItemOf<P>[]> {
  const items: ItemOf<P>[] = [];
  let cursor: string | null | undefined;
  do {
    const query = { ...options.query, limit: 200, cursor };
    const page = (await api.get(path, { ...options, query })) as { items: ItemOf<P>[]; next_cursor: string | null };
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor);
  return items;
}

/** All of a list, kept current. With null for `options`, nothing is read. */
export function useAll<P extends Get>(path: P, options: Options<"get", P> | null, pollMs?: number) {
  return useLoad(
    options ? path + JSON.stringify(options) : null,
    (signal) => readAll(path, { ...(options as Options<"get", P>), signal }),
    { events: changesOf(path), pollMs },
  );
}

/** The first error of several loads, with a retry of all that have failed. */
export function failureOf(...loads: Loaded<unknown>[]): Loaded<never> {
  const failed = loads.filter(({ error }) => error);
  return { error: failed[0]?.error, retry: () => failed.forEach(({ retry }) => retry?.()) };
}
