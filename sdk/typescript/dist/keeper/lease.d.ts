import type { Batcher } from "../batches.js";
import { type Http } from "../http.js";
import type { FromKeeper, Report } from "../messages.js";
import type { Schema } from "../types.js";
/** What all of a worker's leases share. */
export interface Server {
    http: Http;
    heartbeats: Batcher;
    completions: Batcher;
    carryOn: boolean;
    post: (message: FromKeeper) => void;
    warn: (text: string) => void;
}
export type Origin = "claim" | "replayed claim" | "child";
export declare class HeldLease {
    #private;
    readonly lease: Schema["Lease"];
    private readonly server;
    readonly id: string;
    constructor(lease: Schema["Lease"], server: Server);
    work(origin: Origin): Promise<void>;
    receive(report: Report): void;
    stop(reason: string, detail: string): void;
    /** Ends the lease now. A release is for work that never began, and costs the task no attempt. */
    giveBack(verb: "release" | "abandon"): Promise<void>;
}
