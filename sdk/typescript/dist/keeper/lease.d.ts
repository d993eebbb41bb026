import type { Batcher } from "../batches.js";
import { type Http } from "../http.js";
import type { FromKeeper, Report } from "../messages.js";
import type { Schema } from "../types.js";
import { Bell } from "../waiting.js";
/** What all of a worker's leases share. */
export interface Server {
    http: Http;
    heartbeats: Batcher;
    completions: Batcher;
    carryOn: boolean;
    post: (message: FromKeeper) => void;
    warn: (text: string) => void;
}
/** How many more tasks of one agent may be claimed. It is below zero for a while if a parent takes back a slot. */
export interface Slots {
    free: number;
    changed: Bell;
}
export declare class HeldLease {
    #private;
    private readonly lease;
    private readonly server;
    private readonly slots;
    readonly id: string;
    constructor(lease: Schema["Lease"], server: Server, slots: Slots);
    work(isReplay: boolean): Promise<void>;
    receive(report: Report): void;
    stop(reason: string, detail: string): void;
    /** Ends the lease now. A release is for work that never began, and costs the task no attempt. */
    giveBack(verb: "release" | "abandon"): Promise<void>;
}
