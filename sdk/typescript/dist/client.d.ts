import { type Connection, type Query } from "./http.js";
import type { Schema, Untyped } from "./types.js";
import { type Statement, verifyWebhook } from "./verify.js";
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
export declare class Client {
    #private;
    constructor(options?: ClientOptions);
    /** Calls any JSON route, by its path under /api/v1. */
    request<T = Untyped>(method: string, path: string, body?: unknown, options?: RequestOptions): Promise<T>;
    /** Gives every item of any list, and fetches each page when it is needed. */
    pages<T = Untyped>(path: string, query?: Query, options?: CallOptions): AsyncGenerator<T, void>;
    /** Creates an agent, or replaces its whole policy. */
    putAgent(name: string, policy?: Schema["AgentSpec"], options?: CallOptions): Promise<Schema["Agent"]>;
    createTask(task: Schema["CreateTask"], options?: CreateOptions): Promise<Schema["Task"]>;
    /** Creates any number of tasks in batches. Each outcome has a `task` or an `error`. */
    createTasks(tasks: Iterable<Schema["CreateTask"]>, options?: CreateOptions): Promise<Schema["ItemOutcome"][]>;
    getTask(id: string, options?: CallOptions): Promise<Schema["Task"]>;
    /** Gives the task once it has finished or is `uncertain`, so look at its `state`. */
    waitForTask(id: string, options?: CallOptions): Promise<Schema["Task"]>;
    cancelTask(id: string, reason?: string, options?: CallOptions): Promise<Schema["Task"]>;
    retryTask(id: string, options?: CallOptions): Promise<Schema["Task"]>;
    /** Sends a message, which the handler gets from `task.messages()`. */
    steerTask(id: string, text: string, options?: CallOptions): Promise<Schema["SteeringMessage"]>;
    listTasks({ labels, ...filters }?: {
        state?: Schema["TaskState"];
        agent?: string;
        labels?: Record<string, string>;
    }, options?: CallOptions): AsyncGenerator<Schema["Task"], void>;
    /** Gives an artifact's content. */
    download(digest: string, options?: CallOptions): Promise<Uint8Array>;
    startRun(workflow: string, run?: Schema["StartRun"], options?: CreateOptions): Promise<Schema["Run"]>;
    getRun(id: string, options?: CallOptions): Promise<Schema["Run"]>;
    /** Gives the run once it has ended, so look at its `state`. */
    waitForRun(id: string, options?: CallOptions): Promise<Schema["Run"]>;
    signalRun(id: string, name: string, payload?: unknown, options?: CallOptions): Promise<Schema["Signalled"]>;
    cancelRun(id: string, reason?: string, options?: CallOptions): Promise<Schema["Run"]>;
    listRuns(filters?: {
        state?: Schema["RunState"];
        workflow?: string;
    }, options?: CallOptions): AsyncGenerator<Schema["Run"], void>;
    /** Lists approvals without their `content`, which `getApproval` gives. */
    listApprovals(filters?: {
        state?: Schema["ApprovalState"];
        task_id?: string;
        run_id?: string;
    }, options?: CallOptions): AsyncGenerator<Schema["Approval"], void>;
    getApproval(id: string, options?: CallOptions): Promise<Schema["Approval"]>;
    /** Approves exactly what you read. If that has changed since, the server refuses. */
    approve({ id, digest }: Schema["Approval"], { answer, note }?: {
        answer?: unknown;
        note?: string;
    }, options?: CallOptions): Promise<Schema["Approval"]>;
    reject({ id, digest }: Schema["Approval"], { note }?: {
        note?: string;
    }, options?: CallOptions): Promise<Schema["Approval"]>;
    /**
     * Follows the log for ever, and gives each event once, however often the connection breaks.
     * It starts at the oldest event, or after the event whose id is `cursor`. "now" skips the past.
     */
    events(filters?: {
        cursor?: string;
        type?: string;
        task_id?: string;
        agent?: string;
    }, { signal }?: CallOptions): AsyncGenerator<Schema["Event"], never>;
    /** Gives the receipt of a task or a run. */
    getReceipt(id: string, { revision, signal }?: CallOptions & {
        revision?: number;
    }): Promise<Schema["Receipt"]>;
    /** Gives the public keys with which the function `verifyReceipt` works offline. */
    getKeys(options?: CallOptions): Promise<Schema["Jwks"]>;
    /** Checks a receipt against this server's keys, and gives its statement. */
    verifyReceipt(receipt: Schema["Receipt"] | string | Uint8Array, options?: CallOptions): Promise<Statement>;
    readonly verifyWebhook: typeof verifyWebhook;
}
