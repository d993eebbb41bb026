import { Store, useStore } from "./store";

let skew = 0;
const tick = new Store(0);
setInterval(() => tick.set(tick.value + 1), 1000);

/** The server's time: leases run out by its clock, whatever this device's says. */
export const now = () => Date.now() + skew;

export function syncClock(dateHeader: string | null) {
  const difference = Date.parse(dateHeader ?? "") - Date.now();
  // The header has whole seconds, so a small difference says nothing.
  if (!Number.isNaN(difference)) skew = Math.abs(difference) > 3000 ? difference : 0;
}

/** `now()`, rendering again each second. */
export function useNow(): number {
  useStore(tick);
  return now();
}

export const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
