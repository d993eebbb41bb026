import { takeBatch } from "../batches.js";
import { ApiError } from "../errors.js";
import { retryPause } from "../http.js";
import { Encoded, stringify } from "../json.js";
import * as limits from "../limits.js";
import { Bell, sleep } from "../waiting.js";
const GATHER_SECONDS = 0.2;
/** Even if every character needs an escape, an entry of this length fits in a request. No pair of surrogates is split. */
const PIECE = /.{1,64000}/gsu;
export class LogShipper {
    append;
    warn;
    #unsent = [];
    #flushing = new Bell();
    #sequence = 0;
    #room = limits.LOG_BYTES;
    #sending;
    constructor(append, warn) {
        this.append = append;
        this.warn = warn;
    }
    add(kind, text, json = "") {
        for (const [place, piece] of (text.match(PIECE) ?? [""]).entries()) {
            // The entry that passes the server's limit is still sent, so that the server marks the cut.
            if (this.#room < 0)
                return;
            const data = place === 0 && json ? new Encoded(json) : undefined;
            this.#room -= piece.length + limits.LOG_ENTRY_OVERHEAD_BYTES + (data?.text.length ?? 0);
            this.#unsent.push(new Encoded(stringify({ kind, text: piece, data })));
            this.#sending ??= this.#sendAll();
        }
    }
    async flush() {
        this.#flushing.ring();
        await this.#sending;
    }
    async #sendAll() {
        await this.#flushing.wait(GATHER_SECONDS);
        while (this.#unsent.length)
            await this.#send(takeBatch(this.#unsent));
        this.#sending = undefined;
    }
    async #send(entries) {
        for (;;) {
            try {
                const appended = await this.append({ sequence: this.#sequence, entries });
                this.#sequence = appended.next_sequence;
                if (appended.truncated) {
                    this.#room = -Infinity;
                    this.#unsent.length = 0;
                }
                return;
            }
            catch (error) {
                // An outage is waited out, but a log that the server cannot take must not hold back the outcome.
                if (error instanceof ApiError && (!error.transient || error.status === 500)) {
                    if (error.code !== "attempt_stale")
                        this.warn(`${entries.length} log entries are lost: ${error.message}`);
                    return;
                }
                await sleep(retryPause(error));
            }
        }
    }
}
