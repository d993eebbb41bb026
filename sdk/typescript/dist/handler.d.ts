import { type Attempt, type Outcome } from "./attempt.js";
import { Task } from "./task.js";
import type { Untyped } from "./types.js";
interface Issue {
    readonly message: string;
    readonly path?: readonly (PropertyKey | {
        readonly key: PropertyKey;
    })[] | undefined;
}
type Validated<Output> = {
    readonly value: Output;
    readonly issues?: undefined;
} | {
    readonly issues: readonly Issue[];
};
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
export declare function run({ handle, input }: Handler, attempt: Attempt): Promise<Outcome>;
export {};
