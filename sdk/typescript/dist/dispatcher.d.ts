import { type Handler } from "./handler.js";
import { type Keeper } from "./leased.js";
import type { ToKeeper } from "./messages.js";
import type { WorkerOptions } from "./worker.js";
export declare class Dispatcher implements Keeper {
    #private;
    private readonly handlers;
    constructor(handlers: Map<string, Handler>, options: WorkerOptions);
    run(): Promise<void>;
    stop(): void;
    post(message: ToKeeper): void;
    catchUp(): void;
}
