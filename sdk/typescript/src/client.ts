// A client for the routes that programs use most. `request` and `pages` reach all the others.
import { randomUUID } from "node:crypto";

import { takeBatch } from "./batches.js";
import { FencepostError } from "./errors.js";
import { type Connection, Http, type Query, RETRY_PAUSE_SECONDS, type SendOptions } from "./http.js";
import { Encoded, parse, stringify } from "./json.js";
import type { Schema, Untyped } from "./types.js";
import { type Statement, verifyReceipt, verifyWebhook } from "./verify.js";
import { now, sleep } from "./waiting.js";

const LONG_POLL_SECONDS = 30;
const ENDS = ["succeeded", "failed", "cancelled", "uncertain"];
const segment = encodeURIComponent;

export interface ClientOptions extends Connection {
  /** How long a call that gets no answer, a 429 or a 5xx is sent again, under one idempotency key. The default is 60. */
  retrySeconds?: number;
}

export interface CallOptions {
  /** It ends the call, as `AbortSignal.timeout(5000)` does. */
  signal?: AbortSignal;
}

export interface CreateOptions extends CallOptions {
  /** The default is a new key for each call. */
  idempotencyKey?: string;
  /** The W3C trace context that the work continues. */
  traceparent?: string;
}

export interface RequestOptions extends CreateOptions {
  query?: Query;
  headers?: Record<string, string>;
}

export class Client {
  readonly #http: Http;
  readonly #retrySeconds: number;

  constructor(options: ClientOptions = {}) {
    this.#http = new Http(options);
    this.#retrySeconds = options.retrySeconds ?? 60;
  }

  /** Calls any JSON route, by its path under /api/v1. */
  request<T = Untyped>(method: string, path: string, body?: unknown, options: RequestOptions = {}): Promise<T> {
    const verb = method.toUpperCase();
    const idempotencyKey = options.idempotencyKey ?? (verb === "POST" ? randomUUID() : undefined);
    const headers = { traceparent: options.traceparent, ...options.headers };
    return this.#http.call(verb, path, body, this.#retrying({ ...options, idempotencyKey, headers }));
  }

  /** Gives every item of any list, and fetches each page when it is needed. */
  pages<T = Untyped>(path: string, query: Query = {}, options: CallOptions = {}): AsyncGenerator<T, void> {
    return this.#http.pages(path, this.#retrying({ ...options, query }));
  }

  /** Creates an agent, or replaces its whole policy. */
  putAgent(name: string, policy: Schema["AgentSpec"] = {}, options?: CallOptions): Promise<Schema["Agent"]> {
    return this.request("PUT", `/agents/${segment(name)}`, policy, options);
  }

  createTask(task: Schema["CreateTask"], options?: CreateOptions): Promise<Schema["Task"]> {
    return this.request("POST", "/tasks", task, options);
  }

  /** Creates any number of tasks in batches. Each outcome has a `task` or an `error`. */
  async createTasks(
    tasks: Iterable<Schema["CreateTask"]>,
    options: CreateOptions = {},
  ): Promise<Schema["ItemOutcome"][]> {
    const key = options.idempotencyKey ?? randomUUID();
    const unsent = Array.from(tasks, (task) => new Encoded(stringify(task)));
    const outcomes: Schema["ItemOutcome"][] = [];
    try {
      while (unsent.length) {
        const keyed = { ...options, idempotencyKey: `${key}:${outcomes.length}` };
        const reply = await this.request<Schema["BatchOutcomes"]>(
          "POST",
          "/batch/tasks",
          { items: takeBatch(unsent) },
          keyed,
        );
        outcomes.push(...reply.items);
      }
    } catch (error) {
      if (error instanceof FencepostError) error.idempotencyKey = key;
      throw error;
    }
    return outcomes;
  }

  getTask(id: string, options?: CallOptions): Promise<Schema["Task"]> {
    return this.request("GET", `/tasks/${segment(id)}`, undefined, options);
  }

  /** Gives the task once it has finished or is `uncertain`, so look at its `state`. */
  waitForTask(id: string, options?: CallOptions): Promise<Schema["Task"]> {
    return this.#wait(`/tasks/${segment(id)}`, options);
  }

  cancelTask(id: string, reason?: string, options?: CallOptions): Promise<Schema["Task"]> {
    return this.request("POST", `/tasks/${segment(id)}/cancel`, { reason }, options);
  }

  retryTask(id: string, options?: CallOptions): Promise<Schema["Task"]> {
    return this.request("POST", `/tasks/${segment(id)}/retry`, {}, options);
  }

  /** Sends a message, which the handler gets from `task.messages()`. */
  steerTask(id: string, text: string, options?: CallOptions): Promise<Schema["SteeringMessage"]> {
    return this.request("POST", `/tasks/${segment(id)}/steering`, { text }, options);
  }

  listTasks(
    { labels = {}, ...filters }: { state?: Schema["TaskState"]; agent?: string; labels?: Record<string, string> } = {},
    options?: CallOptions,
  ): AsyncGenerator<Schema["Task"], void> {
    const label = Object.entries(labels).map(([name, value]) => `${name}:${value}`);
    return this.pages("/tasks", { ...filters, label }, options);
  }

  /** Gives an artifact's content. */
  download(digest: string, options: CallOptions = {}): Promise<Uint8Array> {
    return this.#http.download(digest, this.#retrying(options));
  }

  startRun(workflow: string, run: Schema["StartRun"] = {}, options?: CreateOptions): Promise<Schema["Run"]> {
    return this.request("POST", `/workflows/${segment(workflow)}/runs`, run, options);
  }

  getRun(id: string, options?: CallOptions): Promise<Schema["Run"]> {
    return this.request("GET", `/runs/${segment(id)}`, undefined, options);
  }

  /** Gives the run once it has ended, so look at its `state`. */
  waitForRun(id: string, options?: CallOptions): Promise<Schema["Run"]> {
    return this.#wait(`/runs/${segment(id)}`, options);
  }

  signalRun(id: string, name: string, payload?: unknown, options?: CallOptions): Promise<Schema["Signalled"]> {
    return this.request("POST", `/runs/${segment(id)}/signals/${segment(name)}`, { payload }, options);
  }

  cancelRun(id: string, reason?: string, options?: CallOptions): Promise<Schema["Run"]> {
    return this.request("POST", `/runs/${segment(id)}/cancel`, { reason }, options);
  }

  listRuns(
    filters: { state?: Schema["RunState"]; workflow?: string } = {},
    options?: CallOptions,
  ): AsyncGenerator<Schema["Run"], void> {
    return this.pages("/runs", filters, options);
  }

  /** Lists approvals without their `content`, which `getApproval` gives. */
  listApprovals(
    filters: { state?: Schema["ApprovalState"]; task_id?: string; run_id?: string } = {},
    options?: CallOptions,
  ): AsyncGenerator<Schema["Approval"], void> {
    return this.pages("/approvals", filters, options);
  }

  getApproval(id: string, options?: CallOptions): Promise<Schema["Approval"]> {
    return this.request("GET", `/approvals/${segment(id)}`, undefined, options);
  }

  /** Approves exactly what you read. If that has changed since, the server refuses. */
  approve(
    { id, digest }: Schema["Approval"],
    { answer, note }: { answer?: unknown; note?: string } = {},
    options?: CallOptions,
  ): Promise<Schema["Approval"]> {
    return this.#decide(id, { decision: "approve", digest, answer, note }, options);
  }

  reject(
    { id, digest }: Schema["Approval"],
    { note }: { note?: string } = {},
    options?: CallOptions,
  ): Promise<Schema["Approval"]> {
    return this.#decide(id, { decision: "reject", digest, note }, options);
  }

  /**
   * Follows the log for ever, and gives each event once, however often the connection breaks.
   * It starts at the oldest event, or after the event whose id is `cursor`. "now" skips the past.
   */
  async *events(
    filters: { cursor?: string; type?: string; task_id?: string; agent?: string } = {},
    { signal }: CallOptions = {},
  ): AsyncGenerator<Schema["Event"], never> {
    const query = { ...filters };
    for (let retrySeconds = this.#retrySeconds; ; retrySeconds = Infinity) {
      for await (const line of this.#http.lines("/events/stream", { query, retrySeconds, signal })) {
        if (line.startsWith("data:")) {
          const event = parse(line.slice("data:".length)) as Schema["Event"];
          query.cursor = event.id;
          yield event;
        } else {
          query.cursor = /^: ?cursor (\S+)/.exec(line)?.[1] ?? query.cursor;
        }
      }
      await sleep(RETRY_PAUSE_SECONDS, signal);
    }
  }

  /** Gives the receipt of a task or a run. */
  getReceipt(id: string, { revision, signal }: CallOptions & { revision?: number } = {}): Promise<Schema["Receipt"]> {
    const path = `/${id.startsWith("run_") ? "runs" : "tasks"}/${segment(id)}/receipt`;
    return this.request("GET", path, undefined, { query: { revision }, signal });
  }

  /** Gives the public keys with which the function `verifyReceipt` works offline. */
  async getKeys(options: CallOptions = {}): Promise<Schema["Jwks"]> {
    const reply = await this.#http.send("GET", "/.well-known/jwks.json", undefined, this.#retrying(options));
    return this.#http.parse(reply) as Schema["Jwks"];
  }

  /** Checks a receipt against this server's keys, and gives its statement. */
  async verifyReceipt(receipt: Schema["Receipt"] | string | Uint8Array, options?: CallOptions): Promise<Statement> {
    return verifyReceipt(receipt, await this.getKeys(options));
  }

  readonly verifyWebhook = verifyWebhook;

  #retrying(options: SendOptions): SendOptions {
    return { ...options, retrySeconds: this.#retrySeconds };
  }

  #decide(id: string, decision: Schema["Decide"], options?: CallOptions): Promise<Schema["Approval"]> {
    return this.request("POST", `/approvals/${segment(id)}/decision`, decision, options);
  }

  async #wait<T extends Schema["Task" | "Run"]>(path: string, { signal }: CallOptions = {}): Promise<T> {
    for (;;) {
      const asked = now();
      const work = await this.request<T>("GET", path, undefined, {
        query: { wait_seconds: LONG_POLL_SECONDS },
        signal,
      });
      // A newer server may have another way to finish.
      if (ENDS.includes(work.state) || work.finished_at) return work;
      // A server that is draining answers at once.
      await sleep(asked + RETRY_PAUSE_SECONDS - now(), signal);
    }
  }
}
