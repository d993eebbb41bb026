export { Client } from "./client.js";
export { ApiError, ChildFailed, FencepostError, PermanentError, Rejected, Stopped, Unreachable, VerificationError, } from "./errors.js";
export { parse, stringify } from "./json.js";
export { verifyReceipt, verifyWebhook } from "./verify.js";
export { Worker } from "./worker.js";
