export { type CallOptions, Client, type ClientOptions, type CreateOptions, type RequestOptions } from "./client.js";
export { ApiError, ChildFailed, FencepostError, PermanentError, Rejected, Stopped, Unreachable, VerificationError, } from "./errors.js";
export type { AgentOptions, HandlerFunction, StandardSchema } from "./handler.js";
export type { Connection } from "./http.js";
export { parse, stringify } from "./json.js";
export type { Task } from "./task.js";
export type { Schema } from "./types.js";
export { type Statement, verifyReceipt, verifyWebhook } from "./verify.js";
export { Worker, type WorkerOptions } from "./worker.js";
