// Starts the keeper's thread, and runs a handler for each lease that comes from it.
import { MessageChannel, receiveMessageOnPort, Worker as Thread } from "node:worker_threads";

import { ApiError, Stopped } from "./errors.js";
import { type Handler, run } from "./handler.js";
import { Http, settle } from "./http.js";
import { type Keeper, LeasedAttempt } from "./leased.js";
import type { FromKeeper, KeeperSettings, ToKeeper } from "./messages.js";
import { Bell } from "./waiting.js";
import type { WorkerOptions } from "./worker.js";

export class Dispatcher implements Keeper {
  readonly #channel = new MessageChannel();
  readonly #attempts = new Map<string, LeasedAttempt>();
  readonly #exited = new Bell();
  readonly #settings: KeeperSettings;
  readonly #http: Http;
  readonly #warn: (message: string) => void;
  #error?: Error;
  #isDraining = false;

  constructor(
    private readonly handlers: Map<string, Handler>,
    options: WorkerOptions,
  ) {
    this.#settings = {
      port: this.#channel.port2,
      connection: settle(options),
      agents: Array.from(handlers, ([name, { concurrency }]) => ({ name, concurrency })),
      drainSeconds: options.drainSeconds ?? Infinity,
      carryOn: options.carryOn ?? false,
    };
    this.#http = new Http(this.#settings.connection, { hasAnswered: true });
    this.#warn = options.warn ?? ((message) => console.error(`fencepost: ${message}`));
  }

  async run(): Promise<void> {
    const thread = new Thread(new URL("./keeper/main.js", import.meta.url), {
      workerData: this.#settings,
      transferList: [this.#settings.port],
      // The program's own flags, such as --input-type or a loader, are not for this thread.
      execArgv: [],
    });
    thread.on("error", (error) => this.#exit(error));
    this.#channel.port1.on("message", (message: FromKeeper) => this.#receive(message));
    await this.#exited.wait();
    for (const attempt of this.#attempts.values()) attempt.stop(new Stopped("shutdown", "the worker has stopped"));
    this.#channel.port1.close();
    await thread.terminate();
    if (this.#error) throw this.#error;
  }

  stop(): void {
    this.#isDraining = true;
    this.post({ type: "stop" });
  }

  post(message: ToKeeper): void {
    this.#channel.port1.postMessage(message);
  }

  catchUp(): void {
    for (let next; (next = receiveMessageOnPort(this.#channel.port1));) this.#receive(next.message as FromKeeper);
  }

  #receive(message: FromKeeper): void {
    switch (message.type) {
      case "start": {
        const attempt = new LeasedAttempt(message.lease, this.#http, this);
        this.#attempts.set(message.lease.attempt.id, attempt);
        // This message may have been read in the middle of another handler.
        setImmediate(() => void this.#work(attempt, message.isChild));
        return;
      }
      case "stop":
        this.#attempts.get(message.attempt)?.stop(new Stopped(message.reason, message.detail));
        return;
      case "child_ended":
        this.#attempts.get(message.attempt)?.childEnded.ring();
        return;
      case "warning":
        this.#warn(message.text);
        return;
      case "exit":
        this.#exit(message.problem && new ApiError(message.problem));
    }
  }

  async #work(attempt: LeasedAttempt, isChild: boolean): Promise<void> {
    const { id, agent } = attempt.lease.attempt;
    const handler = this.handlers.get(agent);
    this.catchUp();
    // While a handler blocked, the keeper could not know of a signal, and may have claimed more.
    const isWanted = !attempt.signal.aborted && (isChild || !this.#isDraining);
    const outcome = handler && isWanted ? await run(handler, attempt) : undefined;
    this.#attempts.delete(id);
    attempt.report({ type: "ended", outcome, wasTold: attempt.isWatched && attempt.signal.aborted });
  }

  #exit(error?: Error): void {
    this.#error ??= error;
    this.#exited.ring();
  }
}
