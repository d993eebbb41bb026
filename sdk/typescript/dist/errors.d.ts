import type { Schema } from "./types.js";
/** A call to the server did not succeed. */
export declare class FencepostError extends Error {
    name: string;
    /** Whether the same request may succeed later. */
    transient: boolean;
    /** How long the server asked the caller to wait. */
    retryAfterSeconds: number;
    /** Sending the request again under this key cannot make it take effect twice. */
    idempotencyKey?: string;
}
/** No usable reply came, so the request may or may not have taken effect. */
export declare class Unreachable extends FencepostError {
    name: string;
    transient: boolean;
}
export interface Problem {
    status: number;
    code: string;
    detail: string;
    reason?: string | null;
    request_id?: string;
    retry_after_seconds?: number | null;
}
/** The server, or something in front of it, refused the request. */
export declare class ApiError extends FencepostError {
    name: string;
    readonly status: number;
    readonly code: string;
    readonly detail: string;
    readonly reason?: string;
    readonly requestId?: string;
    constructor(problem: Problem);
}
/** Whether sending the same request again would get the same refusal. */
export declare function isRefusal(error: unknown): error is ApiError;
export declare function messageOf(error: unknown): string;
/** A receipt or a webhook is not what the server signed. */
export declare class VerificationError extends Error {
    name: string;
}
/** Throw this from a handler to fail the task at once, whatever attempts remain. */
export declare class PermanentError extends Error {
    name: string;
}
/** A question was rejected, or nobody answered it in time. Another attempt would only ask again. */
export declare class Rejected extends PermanentError {
    readonly approval: Schema["Approval"];
    name: string;
    constructor(approval: Schema["Approval"]);
}
/** A delegated task failed or was cancelled. */
export declare class ChildFailed extends Error {
    readonly child: Schema["Task"];
    name: string;
    constructor(child: Schema["Task"]);
}
/** The task is no longer this worker's. It is the `reason` of the task's signal. */
export declare class Stopped extends Error {
    readonly reason: string;
    readonly detail: string;
    name: string;
    /** @param reason The server's, such as `cancelled`, `expired` or `budget_spent`, or else `unreachable` or `shutdown`. */
    constructor(reason: string, detail: string);
}
