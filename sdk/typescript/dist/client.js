// A client for the routes that programs use most. `request` and `pages` reach all the others.
import { randomUUID } from "node:crypto";
import { takeBatch } from "./batches.js";
import { FencepostError } from "./errors.js";
import { Http, RETRY_PAUSE_SECONDS } from "./http.js";
import { Encoded, parse, stringify } from "./json.js";
import { verifyReceipt, verifyWebhook } from "./verify.js";
import { now, sleep } from "./waiting.js";
const LONG_POLL_SECONDS = 30;
const ENDS = ["succeeded", "failed", "cancelled", "uncertain"];
const segment = encodeURIComponent;
export class Client {
    #http;
    #retrySeconds;
    constructor(options = {}) {
        this.#http = new Http(options);
        this.#retrySeconds = options.retrySeconds ?? 60;
    }
    /** Calls any JSON route, by its path under /api/v1. */
    request(method, path, body, options = {}) {
        const verb = method.toUpperCase();
        const idempotencyKey = options.idempotencyKey ?? (verb === "POST" ? randomUUID() : undefined);
        const headers = { traceparent: options.traceparent, ...options.headers };
        return this.#http.call(verb, path, body, this.#retrying({ ...options, idempotencyKey, headers }));
    }
    /** Gives every item of any list, and fetches each page when it is needed. */
    pages(path, query = {}, options = {}) {
        return this.#http.pages(path, this.#retrying({ ...options, query }));
    }
    /** Creates an agent, or replaces its whole policy. */
    putAgent(name, policy = {}, options) {
        return this.request("PUT", `/agents/${segment(name)}`, policy, options);
    }
    createTask(task, options) {
        return this.request("POST", "/tasks", task, options);
    }
    /** Creates any number of tasks in batches. Each outcome has a `task` or an `error`. */
    async createTasks(tasks, options = {}) {
        const key = options.idempotencyKey ?? randomUUID();
        const unsent = Array.from(tasks, (task) => new Encoded(stringify(task)));
        const outcomes = [];
        try {
            while (unsent.length) {
                const keyed = { ...options, idempotencyKey: `${key}:${outcomes.length}` };
                const reply = await this.request("POST", "/batch/tasks", { items: takeBatch(unsent) }, keyed);
                outcomes.push(...reply.items);
            }
        }
        catch (error) {
            if (error instanceof FencepostError)
                error.idempotencyKey = key;
            throw error;
        }
        return outcomes;
    }
    getTask(id, options) {
        return this.request("GET", `/tasks/${segment(id)}`, undefined, options);
    }
    /** Gives the task once it has finished or is `uncertain`, so look at its `state`. */
    waitForTask(id, options) {
        return this.#wait(`/tasks/${segment(id)}`, options);
    }
    cancelTask(id, reason, options) {
        return this.request("POST", `/tasks/${segment(id)}/cancel`, { reason }, options);
    }
    retryTask(id, options) {
        return this.request("POST", `/tasks/${segment(id)}/retry`, {}, options);
    }
    /** Sends a message, which the handler gets from `task.messages()`. */
    steerTask(id, text, options) {
        return this.request("POST", `/tasks/${segment(id)}/steering`, { text }, options);
    }
    listTasks({ labels = {}, ...filters } = {}, options) {
        const label = Object.entries(labels).map(([name, value]) => `${name}:${value}`);
        return this.pages("/tasks", { ...filters, label }, options);
    }
    /** Gives an artifact's content. */
    download(digest, options = {}) {
        return this.#http.download(digest, this.#retrying(options));
    }
    startRun(workflow, run = {}, options) {
        return this.request("POST", `/workflows/${segment(workflow)}/runs`, run, options);
    }
    getRun(id, options) {
        return this.request("GET", `/runs/${segment(id)}`, undefined, options);
    }
    /** Gives the run once it has ended, so look at its `state`. */
    waitForRun(id, options) {
        return this.#wait(`/runs/${segment(id)}`, options);
    }
    signalRun(id, name, payload, options) {
        return this.request("POST", `/runs/${segment(id)}/signals/${segment(name)}`, { payload }, options);
    }
    cancelRun(id, reason, options) {
        return this.request("POST", `/runs/${segment(id)}/cancel`, { reason }, options);
    }
    listRuns(filters = {}, options) {
        return this.pages("/runs", filters, options);
    }
    /** Lists approvals without their `content`, which `getApproval` gives. */
    listApprovals(filters = {}, options) {
        return this.pages("/approvals", filters, options);
    }
    getApproval(id, options) {
        return this.request("GET", `/approvals/${segment(id)}`, undefined, options);
    }
    /** Approves exactly what you read. If that has changed since, the server refuses. */
    approve({ id, digest }, { answer, note } = {}, options) {
        return this.#decide(id, { decision: "approve", digest, answer, note }, options);
    }
    reject({ id, digest }, { note } = {}, options) {
        return this.#decide(id, { decision: "reject", digest, note }, options);
    }
    /**
     * Follows the log for ever, and gives each event once, however often the connection breaks.
     * It starts at the oldest event, or after the event whose id is `cursor`. "now" skips the past.
     */
    async *events(filters = {}, { signal } = {}) {
        const query = { ...filters };
        for (let retrySeconds = this.#retrySeconds;; retrySeconds = Infinity) {
            for await (const line of this.#http.lines("/events/stream", { query, retrySeconds, signal })) {
                if (line.startsWith("data:")) {
                    const event = parse(line.slice("data:".length));
                    query.cursor = event.id;
                    yield event;
                }
                else {
                    query.cursor = /^: ?cursor (\S+)/.exec(line)?.[1] ?? query.cursor;
                }
            }
            await sleep(RETRY_PAUSE_SECONDS, signal);
        }
    }
    /** Gives the receipt of a task or a run. */
    getReceipt(id, { revision, signal } = {}) {
        const path = `/${id.startsWith("run_") ? "runs" : "tasks"}/${segment(id)}/receipt`;
        return this.request("GET", path, undefined, { query: { revision }, signal });
    }
    /** Gives the public keys with which the function `verifyReceipt` works offline. */
    async getKeys(options = {}) {
        const reply = await this.#http.send("GET", "/.well-known/jwks.json", undefined, this.#retrying(options));
        return this.#http.parse(reply);
    }
    /** Checks a receipt against this server's keys, and gives its statement. */
    async verifyReceipt(receipt, options) {
        return verifyReceipt(receipt, await this.getKeys(options));
    }
    verifyWebhook = verifyWebhook;
    #retrying(options) {
        return { ...options, retrySeconds: this.#retrySeconds };
    }
    #decide(id, decision, options) {
        return this.request("POST", `/approvals/${segment(id)}/decision`, decision, options);
    }
    async #wait(path, { signal } = {}) {
        for (;;) {
            const asked = now();
            const work = await this.request("GET", path, undefined, {
                query: { wait_seconds: LONG_POLL_SECONDS },
                signal,
            });
            // A newer server may have another way to finish.
            if (ENDS.includes(work.state) || work.finished_at)
                return work;
            // A server that is draining answers at once.
            await sleep(asked + RETRY_PAUSE_SECONDS - now(), signal);
        }
    }
}
