import { type ApiError } from "../errors.js";
import type { Encoded } from "../json.js";
import type { Schema } from "../types.js";
import { Bell } from "../waiting.js";
import type { Server } from "./lease.js";
export declare class Heartbeats {
    #private;
    private readonly lease;
    private readonly server;
    private readonly stop;
    progress?: Encoded;
    usage: Schema["Usage"];
    /** The server's own word that the lease is gone. */
    loss?: ApiError;
    readonly news: Bell;
    constructor(lease: Schema["Lease"], server: Server, stop: (reason: string, detail: string) => void);
    /** Goes on after the lease seems to have run out, since a server that was down still honours it. */
    keep(): Promise<void>;
    end(): void;
    /** Waits for the server to say whether the lease holds. */
    confirm(): Promise<void>;
    /** Usage now goes with the outcome, which no budget refuses. */
    stopReportingUsage(): void;
    sendLastProgress(): Promise<void>;
    lose(error: ApiError): void;
}
