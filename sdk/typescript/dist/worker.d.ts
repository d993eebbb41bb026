import type { AgentOptions, HandlerFunction } from "./handler.js";
import type { Connection } from "./http.js";
import type { Untyped } from "./types.js";
export interface WorkerOptions extends Connection {
    /** How many tasks of each agent run at once. The default is 1. */
    concurrency?: number;
    /** A drain stops the handlers that are left after this time. By default it waits for them all. */
    drainSeconds?: number;
    /** Whether handlers go on past their leases while the server is out of reach. */
    carryOn?: boolean;
    /** Whether SIGTERM and SIGINT call `stop`. The default is true. */
    handleSignals?: boolean;
    /** It gets failures, outages and the like. By default they go to standard error. */
    warn?: (message: string) => void;
}
/** Claims tasks, keeps their leases while handlers run, and reports the outcomes. */
export declare class Worker {
    #private;
    /** The variables that stand in for options are read when the worker runs. */
    constructor(options?: WorkerOptions);
    /** Makes a function the handler of an agent's tasks. */
    agent<Input = Untyped>(name: string, handler: HandlerFunction<Input>): this;
    agent<Input = Untyped>(name: string, options: AgentOptions<Input>, handler: HandlerFunction<Input>): this;
    /** Works until SIGTERM, SIGINT or `stop`. If the server refuses a claim, it drains and throws an `ApiError`. */
    run(): Promise<void>;
    /** Claims no more, and lets the running tasks finish. A second call stops their handlers. */
    stop(): void;
}
