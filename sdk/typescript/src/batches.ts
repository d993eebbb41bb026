// Puts many items in one request.
import { ApiError, isRefusal } from "./errors.js";
import { type Http, TIMEOUT_SECONDS } from "./http.js";
import { Encoded, stringify } from "./json.js";
import * as limits from "./limits.js";
import type { Schema } from "./types.js";

/** Removes as many of the first items as go in one request. The first always does. */
export function takeBatch<T extends Encoded>(items: T[]): T[] {
  let bytes = 0;
  const firstLeft = items.findIndex((item, place) => {
    bytes += Buffer.byteLength(item.text);
    return place === limits.BATCH_ITEMS || (place > 0 && bytes > limits.BATCH_BYTES);
  });
  return items.splice(0, firstLeft < 0 ? items.length : firstLeft);
}

class Waiting extends Encoded {
  constructor(
    item: unknown,
    readonly timeoutSeconds: number,
    readonly resolve: () => void,
    readonly reject: (error: unknown) => void,
  ) {
    super(stringify(item));
  }
}

/** Sends an item at once. The items that come meanwhile share the next request. */
export class Batcher {
  readonly #waiting: Waiting[] = [];
  #isSending = false;

  constructor(
    private readonly http: Http,
    private readonly path: string,
  ) {}

  /** Tries once, and throws if this item is refused. */
  send(item: unknown, timeoutSeconds = TIMEOUT_SECONDS): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#waiting.push(new Waiting(item, timeoutSeconds, resolve, reject));
      if (!this.#isSending) setImmediate(() => void this.#sendAll());
      this.#isSending = true;
    });
  }

  async #sendAll(): Promise<void> {
    while (this.#waiting.length) await this.#sendBatch(takeBatch(this.#waiting));
    this.#isSending = false;
  }

  async #sendBatch(items: Waiting[]): Promise<void> {
    try {
      const timeoutSeconds = Math.min(...items.map((item) => item.timeoutSeconds));
      const reply = await this.http.call<Schema["BatchOutcomes"]>("POST", this.path, { items }, { timeoutSeconds });
      if (reply.items.length !== items.length) throw new Error("the reply lacks an outcome");
      for (const [place, { error }] of reply.items.entries()) {
        if (error) items[place]?.reject(new ApiError(error));
        else items[place]?.resolve();
      }
    } catch (error) {
      for (const item of items) {
        // A proxy that refuses a request for one item's sake must not fail the others.
        if (items.length > 1 && isRefusal(error) && error.code === "unexpected_reply") await this.#sendBatch([item]);
        else item.reject(error);
      }
    }
  }
}
