import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { Store, useStore } from "../lib/store";
import { Action } from "./Action";

const current = new Store<{ title: string; content: ComponentChildren } | null>(null);

/** The content is fixed as it opens, so live updates never change a form under its user. */
export const openDialog = (title: string, content: ComponentChildren) => current.set({ title, content });
export const closeDialog = () => current.set(null);

/** A dialog that only shows something. */
export function showDialog(title: string, content: ComponentChildren, close = "Close") {
  openDialog(
    title,
    <>
      {content}
      <div class="form-actions">
        <Action run={closeDialog}>{close}</Action>
      </div>
    </>,
  );
}

export function DialogHost() {
  const shown = useStore(current);
  const element = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    if (!shown) element.current?.close();
    else if (!element.current?.open) element.current?.showModal();
  }, [shown]);
  // The event comes late, and another dialog may have opened by then.
  const onClose = () => {
    if (!element.current?.open) closeDialog();
  };
  return (
    <dialog ref={element} aria-labelledby="dialog-title" onClose={onClose}>
      {shown && (
        <div class="stack" key={shown.title}>
          <h2 id="dialog-title">{shown.title}</h2>
          {shown.content}
        </div>
      )}
    </dialog>
  );
}
