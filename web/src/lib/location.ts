import { Store } from "./store";

function read() {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  return { path: path || "/", query: new URLSearchParams(query.join("?")) };
}

/** Where the hash points. */
export const place = new Store(read());
addEventListener("hashchange", () => place.set(read()));

export function go(hash: string) {
  location.hash = hash;
  // The browser's event comes later, and a click in between would act on the old filters.
  place.set(read());
}

/** Moves without leaving an entry in the history, and drops the URL's own query. */
export function replace(hash: string) {
  history.replaceState(null, "", location.pathname + hash);
  place.set(read());
}

/** The current page with some of its query changed. An empty value removes a parameter. */
export function withQuery(changes: Record<string, string | string[]>): string {
  const query = new URLSearchParams(place.value.query);
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const value of [values].flat()) if (value) query.append(name, value);
  }
  return `#${place.value.path}${query.size ? `?${query.toString()}` : ""}`;
}

/** A parameter of the query, if it is one of `allowed`. */
export function choice<T extends string>(query: URLSearchParams, name: string, allowed: readonly T[]) {
  return allowed.find((value) => value === query.get(name));
}

export interface PageProps {
  /** The id or name in the path, on a page about one thing. */
  id: string;
  query: URLSearchParams;
}

/** A link to a page with a query. Empty values are left out. */
export function linkTo(path: string, query: Record<string, string | number | null | undefined>): string {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return `#/${path}${given.length ? `?${new URLSearchParams(given).toString()}` : ""}`;
}
