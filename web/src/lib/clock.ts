import { Store, useStore } from "./store";

/** How far `now` may be from the server's time. */
export const CLOCK_ERROR_MS = 3000;

let skew = 0;
const tick = new Store(0);
setInterval(() => tick.set(tick.value + 1), 1000);

/** The server's time: leases run out by its clock, whatever this device's says. */
export const now = () => Date.now() + skew;

export function syncClock(dateHeader: string | null) {
  const difference = Date.parse(dateHeader ?? "") - Date.now();
  // The header has whole seconds, so a small difference says nothing.
  if (!Number.isNaN(difference)) skew = Math.abs(difference) > CLOCK_ERROR_MS ? difference : 0;
}

/** `now()`, rendering again each second. */
export function useNow(): number {
  useStore(tick);
  return now();
}

export const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
