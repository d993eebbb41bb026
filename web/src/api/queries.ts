import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../lib/format";
import { api, type Options, type PathOf, type Reply } from "./client";
import { onChange } from "./live";

export interface Loaded<T> {
  data?: T;
  error?: string;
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

  const events = freshness?.events.join();
  const pollMs = freshness?.pollMs ?? 15_000;
  useEffect(() => {
    if (events === undefined) return;
    const reload = () => {
      if (!document.hidden) latest.current.reload();
    };
    const timer = setInterval(reload, pollMs);
    const unsubscribe = onChange(events.split(","), reload);
    return () => {
      clearInterval(timer);
      unsubscribe();
    };
  }, [events, pollMs]);

  return state.key === key ? state : {};
}

export const WORK = ["task.", "attempt.", "approval.", "agent."];

/** What may change a resource, by the first segment of its path. Any event may change the others. */
const CHANGED_BY: Record<string, string[]> = {
  tasks: WORK,
  attempts: WORK,
  queues: WORK,
  stats: WORK,
  usage: WORK,
  runs: ["run.", ...WORK],
  approvals: ["approval."],
  agents: ["agent."],
  hooks: ["hook.", "delivery."],
  deliveries: ["delivery."],
  runners: ["runner."],
  schedules: ["schedule."],
  tokens: ["token."],
};

type Get = PathOf<"get">;

/** A resource, kept current. With null for `options`, nothing is read. */
export function useGet<P extends Get>(path: P, options: Options<"get", P> | null, pollMs?: number) {
  return useLoad<Reply<"get", P>>(
    options ? path + JSON.stringify(options) : null,
    (signal) => api.get(path, { ...(options as Options<"get", P>), signal }),
    { events: CHANGED_BY[path.split("/")[1] ?? ""] ?? [""], pollMs },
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
