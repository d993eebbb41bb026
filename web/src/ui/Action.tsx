import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { messageOf } from "../lib/format";
import { toast } from "./Toasts";

interface Props {
  run: () => unknown;
  /** What to say once it has worked. */
  done?: string;
  tone?: "primary" | "danger";
  children: ComponentChildren;
}

/** A button that cannot be pressed again while it works, and says why if it fails. */
export function Action({ run, done, tone, children }: Props) {
  const [busy, setBusy] = useState(false);
  const act = async () => {
    // Not `disabled`, which would drop the keyboard's focus.
    if (busy) return;
    setBusy(true);
    try {
      await run();
      if (done) toast(done);
    } catch (error) {
      toast(messageOf(error), "bad");
    }
    setBusy(false);
  };
  return (
    <button type="button" class={`button ${tone ?? ""}`} aria-disabled={busy} onClick={() => void act()}>
      {children}
    </button>
  );
}
