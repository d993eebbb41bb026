import { syncClock } from "../lib/clock";
import { dig, readJson, writeJson } from "../lib/json";
import { Store } from "../lib/store";
import { idempotency } from "./idempotency";
import type { components, paths } from "./schema";
import { forgetSession, session } from "./session";

export type Schema<Name extends keyof components["schemas"]> = components["schemas"][Name];

type Api = { [P in keyof paths as P extends `/api/v1${infer Rest}` ? Rest : never]: paths[P] };
type Method = "get" | "post" | "put" | "delete";
export type PathOf<M extends Method> = {
  [P in keyof Api]: Api[P][M] extends { responses: unknown } ? P : never;
}[keyof Api];

interface Extras {
  headers?: Record<string, string>;
  signal?: AbortSignal;
  /** Whom to call as, if not the current session. */
  as?: { key?: string; token?: string; tenant?: string | null };
}
type BodyOf<Op> = Op extends { requestBody: { content: { "application/json": infer Body } } }
  ? { body: Body }
  : Op extends { requestBody?: { content: { "application/json": infer Body } } }
    ? { body?: Body }
    : unknown;
type ParametersOf<Op> = Op extends { parameters: infer All } ? Omit<All, "header" | "cookie"> : never;
type JsonOf<Response> = Response extends { content: { "application/json": infer Json } } ? Json : undefined;

export type Options<M extends Method, P extends keyof Api> = ParametersOf<Api[P][M]> & BodyOf<Api[P][M]> & Extras;
export type Reply<M extends Method, P extends keyof Api> = Api[P][M] extends { responses: infer All }
  ? JsonOf<All[keyof All & (200 | 201 | 202 | 204)]>
  : never;

interface AnyOptions extends Extras {
  path?: Record<string, string>;
  query?: Record<string, string | number | boolean | string[] | null | undefined>;
  body?: unknown;
}

export class ApiError extends Error {
  /** `status` is 0 if the server did not answer. */
  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(detail);
  }

  /** The same request may well work in a moment. */
  get isTransient() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** What is to be written over has changed since it was read. */
export class Conflict extends ApiError {
  constructor(detail = "Someone else has changed this meanwhile.") {
    super(412, detail);
  }
}

const unreachable = () => {
  throw new ApiError(0, "The server cannot be reached.");
};

/** Counts this tab's writes, so that what is on show can follow them at once. */
export const writes = new Store(0);

function urlOf(template: string, { path = {}, query = {} }: AnyOptions): URL {
  const filled = template.replace(/\{(\w+)\}/g, (_, name: string) => encodeURIComponent(path[name] ?? ""));
  const url = new URL(`api/v1${filled}`, document.baseURI);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) url.searchParams.append(name, String(value));
  }
  return url;
}

async function send(method: Method, template: string, options: AnyOptions): Promise<Response> {
  const caller: Extras["as"] | null = options.as ?? session.value;
  const headers = new Headers(options.headers);
  if (caller?.key) headers.set("Fencepost-Session", caller.key);
  if (caller?.token) headers.set("Authorization", `Bearer ${caller.token}`);
  if (caller?.tenant) headers.set("Fencepost-Tenant", caller.tenant);
  const body = options.body === undefined ? undefined : writeJson(options.body);
  if (body) headers.set("Content-Type", "application/json");

  const url = urlOf(template, options);

  const request = { method: method.toUpperCase(), headers, body, signal: options.signal, cache: "no-store" } as const;
  const response = await fetch(url, request).catch(unreachable);
  syncClock(response.headers.get("Date"));
  if (response.ok) return response;

  if (response.status === 401 && caller === session.value) forgetSession("Your session has ended. Sign in again.");
  if (response.status === 412)
    throw new Conflict(
      headers.has("If-None-Match") ? "That name is taken. Choose another, or edit what has it." : undefined,
    );
  // A proxy's error is not the API's JSON.
  const detail = dig(await response.json().catch(() => null), "detail");
  throw new ApiError(response.status, typeof detail === "string" ? detail : `The server answered ${response.status}.`);
}

function verb<M extends Method>(method: M) {
  return async <P extends PathOf<M>>(path: P, options: Options<M, P>): Promise<Reply<M, P>> => {
    const given = options as AnyOptions;
    const once =
      method === "post" && !given.as ? idempotency(urlOf(path, given).pathname, writeJson(given.body)) : undefined;
    const headers = { ...given.headers, ...(once && { "Idempotency-Key": once.key }) };
    try {
      const text = await (await send(method, path, { ...given, headers })).text().catch(unreachable);
      once?.answered();
      return (text ? readJson(text) : undefined) as Reply<M, P>;
    } catch (error) {
      if (error instanceof ApiError && !error.isTransient && error.status !== 401) once?.answered();
      throw error;
    } finally {
      // A refused write often means that the page is out of date too.
      if (method !== "get") writes.set(writes.value + 1);
    }
  };
}

/** Every path, parameter, body and reply is checked against the OpenAPI document. */
export const api = {
  get: verb("get"),
  post: verb("post"),
  put: verb("put"),
  delete: verb("delete"),
  /** For streams and files. */
  open: <P extends PathOf<"get">>(path: P, options: Options<"get", P>) => send("get", path, options),
};

/** Headers for a write that must not overwrite what it has not seen. Without `seen`, it only creates. */
export function basedOn(seen?: { version: number }): Record<string, string> {
  return seen ? { "If-Match": `"${seen.version}"` } : { "If-None-Match": "*" };
}
