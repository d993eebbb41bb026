// What the package throws, and what a handler may throw.
import type { Schema } from "./types.js";

/** A call to the server did not succeed. */
export class FencepostError extends Error {
  override name = "FencepostError";
  /** Whether the same request may succeed later. */
  transient = false;
  /** How long the server asked the caller to wait. */
  retryAfterSeconds = 0;
  /** Sending the request again under this key cannot make it take effect twice. */
  idempotencyKey?: string;
}

/** No usable reply came, so the request may or may not have taken effect. */
export class Unreachable extends FencepostError {
  override name = "Unreachable";
  override transient = true;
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
export class ApiError extends FencepostError {
  override name = "ApiError";
  readonly status: number;
  readonly code: string;
  readonly detail: string;
  readonly reason?: string;
  readonly requestId?: string;

  constructor(problem: Problem) {
    super(`${problem.detail} (${problem.code})`);
    this.status = problem.status;
    this.code = problem.code;
    this.detail = problem.detail;
    this.reason = problem.reason ?? undefined;
    this.requestId = problem.request_id;
    this.retryAfterSeconds = problem.retry_after_seconds ?? 0;
    this.transient = [408, 429].includes(problem.status) || problem.status >= 500;
  }
}

/** Whether sending the same request again would get the same refusal. */
export function isRefusal(error: unknown): error is ApiError {
  return error instanceof ApiError && !error.transient;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** A receipt or a webhook is not what the server signed. */
export class VerificationError extends Error {
  override name = "VerificationError";
}

/** Throw this from a handler to fail the task at once, whatever attempts remain. */
export class PermanentError extends Error {
  override name = "PermanentError";
}

/** A question was rejected, or nobody answered it in time. Another attempt would only ask again. */
export class Rejected extends PermanentError {
  override name = "Rejected";

  constructor(readonly approval: Schema["Approval"]) {
    // The person's note stays out of the message, which becomes the task's `reason`.
    super(`the question is ${approval.state}: ${approval.title}`);
  }
}

/** A delegated task failed or was cancelled. */
export class ChildFailed extends Error {
  override name = "ChildFailed";

  constructor(readonly child: Schema["Task"]) {
    super(`${child.id} is ${child.state}: ${child.reason ?? "no reason is given"}`);
  }
}

/** The task is no longer this worker's. It is the `reason` of the task's signal. */
export class Stopped extends Error {
  override name = "Stopped";

  /** @param reason The server's, such as `cancelled`, `expired` or `budget_spent`, or else `unreachable` or `shutdown`. */
  constructor(
    readonly reason: string,
    readonly detail: string,
  ) {
    super(`${detail} (${reason})`);
  }
}
