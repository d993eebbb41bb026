// Requests to the server: its address, its errors, and sending a request again.
import { randomUUID } from "node:crypto";
import { ApiError, FencepostError, messageOf, Unreachable } from "./errors.js";
import { parse, stringify } from "./json.js";
import * as limits from "./limits.js";
import { now, sleep } from "./waiting.js";
export const TIMEOUT_SECONDS = 60;
/** After an outage, a lease lasts for one more period, and the shortest period is a second. */
export const RETRY_PAUSE_SECONDS = 0.5;
/** The server may ask for a long wait, but a limit can be raised in the meantime. */
const LONGEST_RETRY_PAUSE_SECONDS = 30;
/** The server sends a keep-alive every 10 seconds. */
const STREAM_SILENCE_SECONDS = 30;
/** Gives the time until the next try. It is random in part, so that workers do not all return at once. */
export function retryPause(error) {
    const asked = error instanceof FencepostError ? error.retryAfterSeconds : 0;
    return Math.max(Math.min(asked, LONGEST_RETRY_PAUSE_SECONDS), RETRY_PAUSE_SECONDS * (0.5 + Math.random() / 2));
}
/** Fills in the defaults, and throws if the settings cannot work. */
export function settle(given) {
    const url = (given.url || process.env.FENCEPOST_URL || "http://127.0.0.1:7420").trim().replace(/\/+$/, "");
    if (!/^https?:\/\//.test(url) || !URL.canParse(url)) {
        throw new TypeError(`\`${url}\` is not a URL such as http://127.0.0.1:7420`);
    }
    if (url.endsWith("/api/v1"))
        throw new TypeError(`\`${url}\`: leave off /api/v1`);
    const token = (given.token || process.env.FENCEPOST_TOKEN || "").trim();
    if (!token)
        throw new TypeError(`no token for ${url}: set FENCEPOST_TOKEN`);
    if (/[^!-~]/.test(token))
        throw new TypeError("the token has characters that no token has; check how it was copied");
    return { url, token, tenant: given.tenant || process.env.FENCEPOST_TENANT || "" };
}
export class Http {
    #connection;
    #warn;
    #hasAnswered;
    #isOutOfReach = false;
    constructor(connection, { warn = () => undefined, hasAnswered = false } = {}) {
        this.#connection = settle(connection);
        this.#warn = warn;
        this.#hasAnswered = hasAnswered;
    }
    /** Calls a JSON route under /api/v1. */
    async call(method, path, body, options = {}) {
        const content = body === undefined ? undefined : stringify(body);
        return this.parse(await this.send(method, `/api/v1${path}`, content, options));
    }
    parse(reply) {
        try {
            return reply.bytes.length ? parse(new TextDecoder().decode(reply.bytes)) : undefined;
        }
        catch {
            throw this.#foreign(reply.status);
        }
    }
    async *pages(path, options) {
        const query = { limit: limits.PAGE_ITEMS, ...options.query };
        for (;;) {
            const page = await this.call("GET", path, undefined, { ...options, query });
            yield* page.items;
            // A list of events always has a cursor, and says in `has_more` whether to follow it.
            if (!page.next_cursor || page.has_more === false)
                return;
            query.cursor = page.next_cursor;
        }
    }
    async download(digest, options) {
        const timeoutSeconds = limits.ARTIFACT_BYTES / limits.SLOWEST_BYTES_PER_SECOND;
        const path = `/api/v1/artifacts/${encodeURIComponent(digest)}`;
        return (await this.send("GET", path, undefined, { ...options, timeoutSeconds })).bytes;
    }
    async send(method, path, body, options = {}) {
        const idempotencyKey = options.idempotencyKey ?? (method === "POST" && options.retrySeconds ? randomUUID() : undefined);
        const request = this.#request(method, path, body, { ...options, idempotencyKey });
        return this.#retrying({ ...options, idempotencyKey }, async () => {
            const deadline = new Deadline(options.timeoutSeconds ?? TIMEOUT_SECONDS, options.signal);
            try {
                const response = await this.#fetch(request, deadline);
                return {
                    status: response.status,
                    headers: response.headers,
                    bytes: new Uint8Array(await response.arrayBuffer()),
                };
            }
            finally {
                deadline.clear();
            }
        });
    }
    /** Gives the whole lines of a stream, until it ends or breaks. */
    async *lines(path, options) {
        const request = this.#request("GET", `/api/v1${path}`, undefined, options);
        const [response, deadline] = await this.#retrying(options, async () => {
            const deadline = new Deadline(STREAM_SILENCE_SECONDS, options.signal);
            try {
                return [await this.#fetch(request, deadline), deadline];
            }
            finally {
                deadline.clear();
            }
        });
        if (!response.body || !response.headers.get("content-type")?.startsWith("text/event-stream")) {
            throw this.#foreign(response.status);
        }
        const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
        let rest = "";
        try {
            for (;;) {
                // Only the server's silence counts, and not the time that the reader takes over a line.
                deadline.start();
                const chunk = await reader.read().catch(() => undefined);
                deadline.clear();
                options.signal?.throwIfAborted();
                if (chunk?.value === undefined)
                    return;
                const lines = (rest + chunk.value).split("\n");
                rest = lines.pop() ?? "";
                yield* lines;
            }
        }
        finally {
            await reader.cancel().catch(() => undefined);
        }
    }
    #request(method, path, body, options) {
        const { url, token, tenant } = this.#connection;
        const address = new URL(url + path);
        for (const [name, values] of Object.entries(options.query ?? {})) {
            for (const value of [values ?? []].flat())
                address.searchParams.append(name, String(value));
        }
        const headers = new Headers({ authorization: `Bearer ${token}`, "content-type": "application/json" });
        const optional = { "fencepost-tenant": tenant, "idempotency-key": options.idempotencyKey, ...options.headers };
        for (const [name, value] of Object.entries(optional)) {
            if (value)
                headers.set(name, value);
        }
        return { address, init: { method, headers, body, redirect: "manual" } };
    }
    async #fetch({ address, init }, deadline) {
        const response = await fetch(address, { ...init, signal: deadline.signal });
        if (response.ok)
            return response;
        const problem = (await response.json().catch(() => undefined));
        const isOurs = typeof problem?.code === "string" && typeof problem.detail === "string";
        throw isOurs ? new ApiError({ ...problem, status: response.status }) : this.#foreign(response.status);
    }
    async #retrying({ retrySeconds = 0, signal, idempotencyKey }, once) {
        const until = now() + retrySeconds;
        for (;;) {
            signal?.throwIfAborted();
            try {
                const value = await once();
                this.#noteAnswer();
                return value;
            }
            catch (thrown) {
                signal?.throwIfAborted();
                const error = thrown instanceof FencepostError ? thrown : this.#unreachable(thrown);
                error.idempotencyKey = idempotencyKey;
                if (!error.transient)
                    throw error;
                // The start and the end of an outage are logged, and not each failed try.
                if (!this.#isOutOfReach && !(error instanceof ApiError && error.status === 429)) {
                    this.#warn(error.message);
                    this.#isOutOfReach = true;
                }
                const pause = retryPause(error);
                if (now() + Math.max(pause, error.retryAfterSeconds) > until)
                    throw error;
                await sleep(pause, signal);
            }
        }
    }
    #noteAnswer() {
        if (this.#isOutOfReach)
            this.#warn(`the server at ${this.#connection.url} answers again`);
        this.#isOutOfReach = false;
        this.#hasAnswered = true;
    }
    #unreachable(error) {
        // `fetch` says only that it failed, and keeps the reason in `cause`.
        const cause = error instanceof Error ? (error.cause ?? error) : error;
        const first = cause instanceof AggregateError ? cause.errors[0] : cause;
        return new Unreachable(`cannot reach the server at ${this.#connection.url}: ${messageOf(first)}`, { cause });
    }
    #foreign(status) {
        const detail = `${this.#connection.url} answered ${status}, and not as Fencepost would`;
        // A proxy that finds its servers by itself answers 404 while the server restarts.
        if (status === 404 && this.#hasAnswered)
            return new Unreachable(detail);
        return new ApiError({ status, code: "unexpected_reply", detail });
    }
}
/** A signal that aborts after a time or with another. In Node 20, `AbortSignal.any` can lose a timeout. */
class Deadline {
    seconds;
    outer;
    #controller = new AbortController();
    signal = this.#controller.signal;
    #timer;
    constructor(seconds, outer) {
        this.seconds = seconds;
        this.outer = outer;
        this.start();
    }
    start() {
        this.#timer = setTimeout(this.#abort, this.seconds * 1000);
        this.outer?.addEventListener("abort", this.#abort);
        if (this.outer?.aborted)
            this.#abort();
    }
    clear() {
        clearTimeout(this.#timer);
        this.outer?.removeEventListener("abort", this.#abort);
    }
    #abort = () => this.#controller.abort(new Error(`no reply came in ${this.seconds} seconds`));
}
