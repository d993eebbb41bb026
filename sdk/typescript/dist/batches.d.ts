import { type Http } from "./http.js";
import { Encoded } from "./json.js";
/** Removes as many of the first items as go in one request. The first always does. */
export declare function takeBatch<T extends Encoded>(items: T[]): T[];
/** Sends an item at once. The items that come meanwhile share the next request. */
export declare class Batcher {
    #private;
    private readonly http;
    private readonly path;
    constructor(http: Http, path: string);
    /** Tries once, and throws if this item is refused. */
    send(item: unknown, timeoutSeconds?: number): Promise<void>;
}
