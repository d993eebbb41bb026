import type { LogKind } from "../attempt.js";
import type { Schema } from "../types.js";
export declare class LogShipper {
    #private;
    private readonly append;
    private readonly warn;
    constructor(append: (body: object) => Promise<Schema["Appended"]>, warn: (text: string) => void);
    add(kind: LogKind, text: string, json?: string): void;
    flush(): Promise<void>;
}
