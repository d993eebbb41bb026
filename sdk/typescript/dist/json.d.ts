/** A value that is JSON already, and so cannot change or fail on its way to the server. */
export declare class Encoded {
    readonly text: string;
    constructor(text: string);
}
/** Is `JSON.parse`, except that a whole number beyond `Number.MAX_SAFE_INTEGER` becomes a `bigint`. */
export declare function parse(text: string): unknown;
/** Is `JSON.stringify`, except that it writes a `bigint`, and refuses what would silently become `null` or `{}`. */
export declare function stringify(value: unknown): string;
/** Encodes a user's value, or throws an error that says why the server could not take it. */
export declare function encode(value: unknown, what: string, maxBytes: number): Encoded;
export declare function checkSize(what: string, bytes: number, maxBytes: number): void;
/** Gives a value as it would come back from the server. */
export declare function asJson<T>(value: T): T;
