// Ways to wait, in seconds.

export function now(): number {
  return performance.now() / 1000;
}

/** Sleeps, or throws the signal's reason as soon as there is one. */
export async function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  const bell = new Bell();
  signal?.addEventListener("abort", bell.ring);
  await bell.wait(seconds);
  signal?.removeEventListener("abort", bell.ring);
  signal?.throwIfAborted();
}

/** Wakes those who wait. It stays rung until it is reset. */
export class Bell {
  #isRung = false;
  readonly #waiters = new Set<() => void>();

  hasRung(): boolean {
    return this.#isRung;
  }

  readonly ring = (): void => {
    this.#isRung = true;
    for (const wake of this.#waiters) wake();
  };

  reset(): void {
    this.#isRung = false;
  }

  /** Returns when the bell has rung or the time is up. */
  async wait(seconds = Infinity): Promise<void> {
    if (this.#isRung) return;
    await new Promise<void>((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        this.#waiters.delete(wake);
        resolve();
      };
      // A longer timer would fire at once.
      const timer = seconds * 1000 < 2 ** 31 ? setTimeout(wake, Math.max(0, seconds * 1000)) : undefined;
      this.#waiters.add(wake);
    });
  }
}
