// A worker: handlers, by the names of their agents.
import { Dispatcher } from "./dispatcher.js";
import { Stopped } from "./errors.js";
import type { AgentOptions, Handler, HandlerFunction } from "./handler.js";
import type { Connection } from "./http.js";
import type { Untyped } from "./types.js";

const SIGNALS = ["SIGTERM", "SIGINT"] as const;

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
export class Worker {
  /** @internal */
  readonly handlers = new Map<string, Handler>();
  readonly #options: WorkerOptions;
  #dispatcher?: Dispatcher;

  /** The variables that stand in for options are read when the worker runs. */
  constructor(options: WorkerOptions = {}) {
    this.#options = { ...options, concurrency: checked(options.concurrency ?? 1) };
  }

  /** Makes a function the handler of an agent's tasks. */
  agent<Input = Untyped>(name: string, handler: HandlerFunction<Input>): this;
  agent<Input = Untyped>(name: string, options: AgentOptions<Input>, handler: HandlerFunction<Input>): this;
  agent(name: string, ...rest: [HandlerFunction] | [AgentOptions, HandlerFunction]): this {
    const [{ input, concurrency }, handle] = rest.length === 1 ? [{} as AgentOptions, rest[0]] : rest;
    if (typeof handle !== "function")
      throw new TypeError("the handler comes last, as in agent(name, options, handler)");
    if (input && !("~standard" in input))
      throw new TypeError("`input` must be a Standard Schema, such as one of Zod's");
    if (this.handlers.has(name)) throw new Error(`the agent \`${name}\` has a handler already`);
    if (this.#dispatcher) throw new Error("add every handler before the worker runs");
    this.handlers.set(name, { handle, input, concurrency: checked(concurrency ?? this.#options.concurrency ?? 1) });
    return this;
  }

  /** Works until SIGTERM, SIGINT or `stop`. If the server refuses a claim, it drains and throws an `ApiError`. */
  async run(): Promise<void> {
    if (!this.handlers.size) throw new Error("the worker has no handler: add one with worker.agent(name, handler)");
    if (this.#dispatcher) throw new Error("the worker is running already");
    this.#dispatcher = new Dispatcher(this.handlers, this.#options);
    let received = 0;
    const stopListening = (): void => SIGNALS.forEach((signal) => process.off(signal, onSignal));
    const onSignal = (): void => {
      this.stop();
      // A third signal ends the process, as it would have without the worker.
      if (++received === 2) stopListening();
    };
    if (this.#options.handleSignals ?? true) SIGNALS.forEach((signal) => process.on(signal, onSignal));
    process.on("unhandledRejection", forgiveStopped);
    try {
      await this.#dispatcher.run();
    } finally {
      process.off("unhandledRejection", forgiveStopped);
      stopListening();
      this.#dispatcher = undefined;
    }
  }

  /** Claims no more, and lets the running tasks finish. A second call stops their handlers. */
  stop(): void {
    this.#dispatcher?.stop();
  }
}

/** A stop rejects promises that a handler may not be awaiting just then, and that must not end the other tasks. */
function forgiveStopped(reason: unknown): void {
  const others = process.listeners("unhandledRejection").filter((listener) => listener !== forgiveStopped);
  if (!(reason instanceof Stopped) && !others.length) throw reason;
}

function checked(concurrency: number): number {
  if (Number.isInteger(concurrency) && concurrency >= 1) return concurrency;
  throw new RangeError(`concurrency is ${concurrency}, and must be a whole number from 1`);
}
