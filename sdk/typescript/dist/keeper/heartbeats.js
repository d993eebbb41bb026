// Keeps one lease, and finds out when it is lost.
import { isRefusal } from "../errors.js";
import { RETRY_PAUSE_SECONDS } from "../http.js";
import { Bell, now, sleep } from "../waiting.js";
/** Even on a long lease, a cancellation is noticed within this time. */
const LONGEST_PAUSE_SECONDS = 5;
/** News goes out before the next beat is due, but not more often than this. */
const NEWS_SECONDS = 0.25;
export class Heartbeats {
    lease;
    server;
    stop;
    progress;
    usage = {};
    /** The server's own word that the lease is gone. */
    loss;
    news = new Bell();
    #ended = new Bell();
    #sentProgress;
    #renewedAt = now();
    #isWorking = true;
    constructor(lease, server, stop) {
        this.lease = lease;
        this.server = server;
        this.stop = stop;
    }
    /** Goes on after the lease seems to have run out, since a server that was down still honours it. */
    async keep() {
        const pause = Math.min(this.lease.lease_seconds / 3, LONGEST_PAUSE_SECONDS);
        for (;;) {
            await this.#ended.wait(NEWS_SECONDS);
            await this.news.wait(this.#renewedAt + pause - now());
            if (this.#ended.hasRung() || this.loss)
                return;
            this.news.reset();
            await this.#beat();
        }
    }
    end() {
        this.#ended.ring();
        this.news.ring();
    }
    /** Waits for the server to say whether the lease holds. */
    async confirm() {
        while (!(await this.#beat()))
            await sleep(RETRY_PAUSE_SECONDS);
    }
    /** Usage now goes with the outcome, which no budget refuses. */
    stopReportingUsage() {
        this.#isWorking = false;
    }
    async sendLastProgress() {
        if (this.progress !== this.#sentProgress)
            await this.#beat();
    }
    lose(error) {
        this.loss ??= error;
        this.stop(error.reason ?? error.code, error.detail);
    }
    /** Says whether the server answered. */
    async #beat() {
        const { attempt, task, fence, lease_seconds: period } = this.lease;
        const { progress } = this;
        const item = {
            attempt_id: attempt.id,
            fence,
            progress: progress === this.#sentProgress ? undefined : progress,
            usage: this.#isWorking ? this.usage : undefined,
        };
        const sent = now();
        try {
            await this.server.heartbeats.send(item, Math.min(Math.max(period / 3, 1), 10));
            this.#renewedAt = sent;
        }
        catch (error) {
            if (!isRefusal(error)) {
                // If only this worker is cut off, another may have the task by now.
                if (now() >= this.#renewedAt + period && !this.server.carryOn) {
                    this.stop("unreachable", "the server was out of reach until the lease ran out");
                }
                return false;
            }
            if ([401, 404, 409].includes(error.status) || !item.progress)
                this.lose(error);
            else
                this.server.warn(`${task.id}: the progress is lost: ${error.message}`);
        }
        this.#sentProgress = progress;
        return true;
    }
}
