// Delegates tasks once across attempts, and waits for them.
import { createHash } from "node:crypto";
import { ChildFailed } from "./errors.js";
import { asJson, stringify } from "./json.js";
import { now, sleep } from "./waiting.js";
const FIRST_PAUSE_SECONDS = 0.05;
const LONGEST_PAUSE_SECONDS = 2;
export class Children {
    attempt;
    #leftByEarlierAttempts;
    #latest = new Map();
    #listing;
    #listedAt = -Infinity;
    #parentsSlot = Promise.resolve();
    constructor(attempt) {
        this.attempt = attempt;
    }
    async delegate(given, detached) {
        const task = asJson(given);
        const digest = createHash("sha256")
            .update(stringify([withSortedKeys(task), detached]))
            .digest("hex");
        // Usage is summed for each value of a label, so a label is only the second choice.
        if (task.reference)
            task.labels = { ...task.labels, delegation: digest };
        else
            task.reference = digest;
        if (!this.#leftByEarlierAttempts && this.attempt.lease.attempt.number > 1)
            await this.#listUnlessNewerThan(0);
        const earlier = (this.#leftByEarlierAttempts ??= [...this.#latest.values()]);
        const place = earlier.findIndex(({ reference, labels, state }) => [reference, labels.delegation].includes(digest) && !["failed", "cancelled"].includes(state));
        const [same] = place < 0 ? [] : earlier.splice(place, 1);
        return same ?? this.attempt.delegate(task, detached);
    }
    async waitFor(child) {
        const isOwn = child.agent === this.attempt.lease.attempt.agent;
        let pause = FIRST_PAUSE_SECONDS;
        const look = async () => {
            await this.#listUnlessNewerThan(pause);
            const listed = this.#latest.get(child.id);
            if (!listed && pause === LONGEST_PAUSE_SECONDS)
                throw new Error(`${child.id} is not among this task's children`);
            pause = Math.min(pause * 1.5, LONGEST_PAUSE_SECONDS);
            // Every slot may be held by a parent that waits, so a child that nobody has claimed runs in this one.
            if (isOwn && listed && lacksOnlyAWorker(listed)) {
                await this.attempt.workOn(child.id);
                pause = FIRST_PAUSE_SECONDS;
            }
        };
        let latest;
        while (!(latest = this.#latest.get(child.id) ?? child).finished_at) {
            await sleep(pause);
            await (isOwn ? (this.#parentsSlot = this.#parentsSlot.then(look, look)) : look());
        }
        if (latest.state !== "succeeded")
            throw new ChildFailed(latest);
        return latest.result;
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
function lacksOnlyAWorker({ state, blocked_by: blockedBy }) {
    return state === "ready" && (!blockedBy || blockedBy.kind === "no_runner");
}
function withSortedKeys(value) {
    if (Array.isArray(value))
        return value.map(withSortedKeys);
    if (typeof value !== "object" || value === null)
        return value;
    const entries = Object.entries(value).sort(([one], [other]) => (one < other ? -1 : 1));
    return Object.fromEntries(entries.map(([key, inner]) => [key, withSortedKeys(inner)]));
}
