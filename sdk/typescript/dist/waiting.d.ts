export declare function now(): number;
/** Sleeps, or throws the signal's reason as soon as there is one. */
export declare function sleep(seconds: number, signal?: AbortSignal): Promise<void>;
/** Wakes those who wait. It stays rung until it is reset. */
export declare class Bell {
    #private;
    hasRung(): boolean;
    readonly ring: () => void;
    reset(): void;
    /** Returns when the bell has rung or the time is up. */
    wait(seconds?: number): Promise<void>;
}
