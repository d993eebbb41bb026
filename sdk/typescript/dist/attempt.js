// What stands behind a handler's `task`: a lease from the server, or a script in a test.
import { setMaxListeners } from "node:events";
/** Another attempt would do the work again, only to fail in the same way. */
export function unsendable(cause) {
    return { reason: `the result cannot be sent: ${cause}`, retry: false };
}
export class Attempt {
    lease;
    /** Whether the handler may know of a stop. If not, what it returns is its whole result. */
    isWatched = false;
    #controller = new AbortController();
    signal = this.#controller.signal;
    constructor(lease) {
        this.lease = lease;
        // Each call that is under way listens, and a handler may make many at once.
        setMaxListeners(0, this.signal);
    }
    stop(stopped) {
        this.#controller.abort(stopped);
    }
    throwIfStopped() {
        this.catchUp();
        this.isWatched ||= this.signal.aborted;
        this.signal.throwIfAborted();
    }
}
