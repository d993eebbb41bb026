// One lease, from its claim to the delivery of its outcome.
import { type Outcome, unsendable } from "../attempt.js";
import type { Batcher } from "../batches.js";
import { isRefusal } from "../errors.js";
import { type Http, retryPause } from "../http.js";
import { Encoded } from "../json.js";
import type { FromKeeper, Report } from "../messages.js";
import type { Schema } from "../types.js";
import { Bell, sleep } from "../waiting.js";
import { Heartbeats } from "./heartbeats.js";
import { LogShipper } from "./log.js";

/** What all of a worker's leases share. */
export interface Server {
  http: Http;
  heartbeats: Batcher;
  completions: Batcher;
  carryOn: boolean;
  post: (message: FromKeeper) => void;
  warn: (text: string) => void;
}

export type Origin = "claim" | "replayed claim" | "child";

export class HeldLease {
  readonly id: string;
  readonly #heartbeats: Heartbeats;
  readonly #log: LogShipper;
  readonly #handled = new Bell();
  #ending: { outcome?: Outcome; wasTold: boolean } = { wasTold: false };
  #stopped?: string;

  constructor(
    readonly lease: Schema["Lease"],
    private readonly server: Server,
  ) {
    this.id = lease.attempt.id;
    this.#heartbeats = new Heartbeats(lease, server, (reason, detail) => this.stop(reason, detail));
    this.#log = new LogShipper((body) => this.#post("logs", body, 0), server.warn);
  }

  async work(origin: Origin): Promise<void> {
    void this.#heartbeats.keep();
    // A lease that a repeated request gives again may have run out since.
    if (origin !== "claim") await this.#heartbeats.confirm();
    if (!this.#stopped) {
      this.server.post({ type: "start", lease: this.lease, isChild: origin === "child" });
      await this.#handled.wait();
    }
    this.#heartbeats.stopReportingUsage();
    await this.#log.flush();
    await this.#deliver();
    this.#heartbeats.end();
  }

  receive(report: Report): void {
    // A call that the handler left running is no longer the attempt's.
    if (this.#handled.hasRung()) return;
    switch (report.type) {
      case "progress":
        this.#heartbeats.progress = new Encoded(report.json);
        this.#heartbeats.news.ring();
        return;
      case "usage":
        this.#heartbeats.usage = report.totals;
        this.#heartbeats.news.ring();
        return;
      case "log":
        this.#log.add(report.kind, report.text, report.json);
        return;
      case "ended":
        this.#ending = report;
        this.#handled.ring();
    }
  }

  stop(reason: string, detail: string): void {
    if (!this.#stopped) this.server.post({ type: "stop", attempt: this.id, reason, detail });
    this.#stopped ??= `${detail} (${reason})`;
  }

  /** Ends the lease now. A release is for work that never began, and costs the task no attempt. */
  async giveBack(verb: "release" | "abandon"): Promise<void> {
    const { loss, usage } = this.#heartbeats;
    // Until it is released, a cancelled attempt keeps its slot and blocks a retry.
    if (loss && loss.reason !== "cancelled") return;
    try {
      await this.#post(loss ? "release" : verb, { usage });
    } catch (error) {
      if (loss || !isRefusal(error)) return;
      this.#heartbeats.lose(error);
      await this.giveBack("release");
    }
  }

  async #deliver(): Promise<void> {
    const { outcome, wasTold } = this.#ending;
    if (!outcome) return this.giveBack("release");
    const maySend = (): boolean => !wasTold && !this.#heartbeats.loss;
    if (maySend()) await this.#heartbeats.sendLastProgress();
    if (maySend()) return this.#complete(outcome);
    await this.giveBack("abandon");
    this.server.warn(`${this.lease.task.id} is stopped, and its outcome is not sent: ${this.#stopped ?? "it is lost"}`);
  }

  async #complete(outcome: Outcome): Promise<void> {
    const { task, fence } = this.lease;
    if ("reason" in outcome) this.server.warn(`${task.id} failed: ${outcome.reason}`);
    const item: Schema["CompletionBatch"]["items"][number] = {
      attempt_id: this.id,
      fence,
      usage: this.#heartbeats.usage,
      ...("result" in outcome
        ? { outcome: "succeeded", result: new Encoded(outcome.result) }
        : { outcome: "failed", ...outcome }),
    };
    for (;;) {
      try {
        await this.server.completions.send(item);
        return;
      } catch (error) {
        if (!isRefusal(error)) {
          await sleep(retryPause(error));
        } else if ("result" in outcome && ![401, 404, 409].includes(error.status)) {
          return this.#complete(unsendable(error.message));
        } else {
          this.server.warn(`${task.id}: the outcome is refused: ${error.message}`);
          this.#heartbeats.lose(error);
          return this.giveBack("release");
        }
      }
    }
  }

  #post<T>(verb: string, body: object, retrySeconds = Infinity): Promise<T> {
    const fenced = { ...body, fence: this.lease.fence };
    return this.server.http.call("POST", `/attempts/${this.id}/${verb}`, fenced, { retrySeconds });
  }
}
