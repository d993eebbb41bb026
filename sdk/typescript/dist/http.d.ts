export declare const TIMEOUT_SECONDS = 60;
/** After an outage, a lease lasts for one more period, and the shortest period is a second. */
export declare const RETRY_PAUSE_SECONDS = 0.5;
export interface Connection {
    /** The default is FENCEPOST_URL, or else http://127.0.0.1:7420. */
    url?: string;
    /** The default is FENCEPOST_TOKEN. */
    token?: string;
    /** A token from an outside issuer needs it. The default is FENCEPOST_TENANT. */
    tenant?: string;
}
export type Query = Record<string, string | number | boolean | string[] | undefined>;
export interface SendOptions {
    query?: Query;
    headers?: Record<string, string | undefined>;
    idempotencyKey?: string;
    /** How long a request is sent again and again. A POST then has one key for all tries. */
    retrySeconds?: number;
    timeoutSeconds?: number;
    signal?: AbortSignal;
}
export interface Reply {
    status: number;
    headers: Headers;
    bytes: Uint8Array;
}
/** Gives the time until the next try. It is random in part, so that workers do not all return at once. */
export declare function retryPause(error: unknown): number;
/** Fills in the defaults, and throws if the settings cannot work. */
export declare function settle(given: Connection): Required<Connection>;
export declare class Http {
    #private;
    constructor(connection: Connection, { warn, hasAnswered }?: HttpOptions);
    /** Calls a JSON route under /api/v1. */
    call<T>(method: string, path: string, body?: unknown, options?: SendOptions): Promise<T>;
    parse(reply: Reply): unknown;
    pages<T>(path: string, options: SendOptions): AsyncGenerator<T, void>;
    download(digest: string, options: SendOptions): Promise<Uint8Array>;
    send(method: string, path: string, body?: string | Uint8Array, options?: SendOptions): Promise<Reply>;
    /** Gives the whole lines of a stream, until it ends or breaks. */
    lines(path: string, options: SendOptions): AsyncGenerator<string, void>;
}
interface HttpOptions {
    warn?: (message: string) => void;
    /** Whether the address is known to be a server's. */
    hasAnswered?: boolean;
}
export {};
