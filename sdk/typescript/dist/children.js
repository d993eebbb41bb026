// Delegates tasks once across attempts, and waits for them.
import { createHash } from "node:crypto";
import { ChildFailed } from "./errors.js";
import { asJson, stringify } from "./json.js";
import * as limits from "./limits.js";
import { now, sleep } from "./waiting.js";
const FIRST_PAUSE_SECONDS = 0.05;
const LONGEST_PAUSE_SECONDS = 2;
export class Children {
    attempt;
    #leftByEarlierAttempts;
    #latest = new Map();
    #listing;
    #listedAt = -Infinity;
    constructor(attempt) {
        this.attempt = attempt;
    }
    async delegate(given, detached) {
        const own = this.attempt.lease;
        const task = asJson(given);
        task.reference ??= `delegated:${createHash("sha256")
            .update(stringify([task, detached]))
            .digest("hex")}`;
        const agent = task.agent ?? own.attempt.agent;
        // Otherwise a slot that a waiting parent lends would go to the next parent in the queue.
        if (agent === own.attempt.agent)
            task.priority ??= Math.min(own.task.priority + 1, limits.PRIORITY);
        if (!this.#leftByEarlierAttempts && own.attempt.number > 1)
            await this.#listUnlessNewerThan(0);
        const earlier = (this.#leftByEarlierAttempts ??= [...this.#latest.values()]);
        const place = earlier.findIndex((child) => child.reference === task.reference && child.agent === agent && !["failed", "cancelled"].includes(child.state));
        const [same] = place < 0 ? [] : earlier.splice(place, 1);
        return same ?? this.attempt.delegate(task, detached);
    }
    async waitFor(child) {
        // The child may need the very slot that its parent has.
        const isOwn = child.agent === this.attempt.lease.attempt.agent;
        const ended = await (isOwn ? this.attempt.lendingTheSlot(() => this.#poll(child)) : this.#poll(child));
        if (ended.state !== "succeeded")
            throw new ChildFailed(ended);
        return ended.result;
    }
    async #poll(child) {
        for (let pause = FIRST_PAUSE_SECONDS;; pause = Math.min(pause * 1.5, LONGEST_PAUSE_SECONDS)) {
            const latest = this.#latest.get(child.id) ?? child;
            if (latest.finished_at)
                return latest;
            await sleep(pause);
            await this.#listUnlessNewerThan(pause);
        }
    }
    /** One listing serves all who wait. */
    async #listUnlessNewerThan(seconds) {
        if (now() - this.#listedAt < seconds)
            return;
        this.#listing ??= this.attempt
            .children()
            .then((children) => {
            this.#latest = new Map(children.map((child) => [child.id, child]));
            this.#listedAt = now();
        })
            .finally(() => (this.#listing = undefined));
        await this.#listing;
    }
}
