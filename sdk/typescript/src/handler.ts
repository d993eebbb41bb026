// Calls a user's handler, and turns whatever happens into an outcome.
import { format } from "node:util";

import { type Attempt, type Outcome, unsendable } from "./attempt.js";
import { messageOf, PermanentError } from "./errors.js";
import { encode } from "./json.js";
import * as limits from "./limits.js";
import { Task } from "./task.js";
import type { Untyped } from "./types.js";

const MOST_CAUSES = 10;

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Validated<Output> =
  { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** The part of Standard Schema that is used here. Zod, Valibot and ArkType all have it. */
export interface StandardSchema<Output = unknown> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Validated<Output> | Promise<Validated<Output>>;
  };
}

export type HandlerFunction<Input = Untyped> = (task: Task<Input>) => unknown;

export interface AgentOptions<Input = Untyped> {
  /** A task whose input does not fit fails at once. */
  input?: StandardSchema<Input>;
  /** How many of the agent's tasks run at once. The default is the worker's. */
  concurrency?: number;
}

export interface Handler {
  handle: HandlerFunction;
  input?: StandardSchema;
  concurrency: number;
}

export async function run({ handle, input }: Handler, attempt: Attempt): Promise<Outcome> {
  let result;
  try {
    const value = attempt.lease.task.input ?? null;
    const validated = input ? await input["~standard"].validate(value) : { value };
    if (validated.issues) return { reason: shorten(validated.issues.map(describe).join("; ")), retry: false };
    result = await handle(new Task(attempt, validated.value));
  } catch (error) {
    const trace = traceOf(error);
    if (trace.length > limits.REASON_CHARS) attempt.log("stderr", `${trace}\n`);
    return { reason: shorten(trace), retry: !(error instanceof PermanentError) };
  }
  try {
    return { result: encode(result, "it", limits.PAYLOAD_BYTES).text };
  } catch (error) {
    return unsendable(shorten(messageOf(error)));
  }
}

function shorten(reason: string): string {
  return reason.slice(0, limits.REASON_CHARS);
}

function describe({ path = [], message }: Issue): string {
  const keys = path.map((part) => String(typeof part === "object" ? part.key : part));
  return `${["input", ...keys].join(".")}: ${message}`;
}

/** An error's other properties are left out, since those of an HTTP client's error hold its credentials. */
function traceOf(error: unknown, seen = new Set<unknown>()): string {
  if (!(error instanceof Error)) {
    const message = (error as { message?: unknown } | null | undefined)?.message;
    if (typeof message === "string") return message;
    if (typeof error !== "object" || error === null) return format("%s", error);
    return `an object with the keys ${Object.keys(error).join(", ")}`;
  }
  const stack = typeof error.stack === "string" ? error.stack : "";
  const own = stack.includes(error.message) && stack ? stack : `${String(error)}\n${stack}`;
  const inner: unknown[] = error instanceof AggregateError ? error.errors : [];
  const causes = [error.cause, ...inner].filter((cause) => cause !== undefined && !seen.has(cause));
  return [own, ...causes.slice(0, MOST_CAUSES).map((cause) => traceOf(cause, seen.add(error)))].join("\nCaused by: ");
}
