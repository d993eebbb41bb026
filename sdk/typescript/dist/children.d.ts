import type { Attempt } from "./attempt.js";
import type { Schema } from "./types.js";
export declare class Children {
    #private;
    private readonly attempt;
    constructor(attempt: Attempt);
    delegate(given: Schema["CreateTask"], detached: boolean): Promise<Schema["Task"]>;
    waitFor(child: Schema["Task"]): Promise<unknown>;
}
