import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { ApiError } from "../api/client";
import { messageOf } from "../lib/format";
import { toast } from "./Toasts";

/** By the second click of a double click, the button may have turned into its opposite, or a dialog may lie there. */
export const isRepeatedClick = (event: MouseEvent) => event.detail > 1;

/** Runs one piece of work at a time. A flag in the state would come too late for a second click. */
export function useBusy() {
  const [busy, setBusy] = useState(false);
  const working = useRef(false);
  const unlessBusy = async (work: () => Promise<void>) => {
    if (working.current) return;
    working.current = true;
    setBusy(true);
    try {
      await work();
    } finally {
      working.current = false;
      setBusy(false);
    }
  };
  return { busy, unlessBusy };
}

interface Props {
  run: () => unknown;
  /** What to say once it has worked. */
  done?: string;
  tone?: "primary" | "danger";
  children: ComponentChildren;
}

/** A button that cannot be pressed again while it works, and says why if it fails. */
export function Action({ run, done, tone, children }: Props) {
  const { busy, unlessBusy } = useBusy();
  const act = () =>
    void unlessBusy(async () => {
      try {
        await run();
        if (done) toast(done);
      } catch (error) {
        toast(messageOf(error), "bad", error instanceof ApiError && error.isTransient ? act : undefined);
      }
    });
  const onClick = (event: MouseEvent) => {
    if (!isRepeatedClick(event)) act();
  };
  // Not `disabled`, which would drop the keyboard's focus.
  return (
    <button type="button" class={`button ${tone ?? ""}`} aria-disabled={busy} onClick={onClick}>
      {children}
    </button>
  );
}
