import { Store, useStore } from "../lib/store";

interface Toast {
  text: string;
  tone: "good" | "bad";
  retry?: () => void;
}

const shown = new Store<Toast | null>(null);
let timer: ReturnType<typeof setTimeout> | undefined;

export const closeToast = () => shown.set(null);

/** A toast with a `retry` stays until it is used or dismissed. */
export function toast(text: string, tone: Toast["tone"] = "good", retry?: () => void) {
  clearTimeout(timer);
  shown.set({ text, tone, retry });
  if (!retry) timer = setTimeout(closeToast, tone === "bad" ? 10_000 : 4000);
}

/** Closes a toast whose retry would act on a page that is no longer there. */
export function dropRetry() {
  if (shown.value?.retry) closeToast();
}

export function Toasts() {
  const current = useStore(shown);
  const retry = () => {
    closeToast();
    current?.retry?.();
  };
  return (
    <div class="toasts" aria-live="polite">
      {current && (
        <div class={`notice ${current.tone}`}>
          {current.text}
          {current.retry && (
            <div class="row">
              <button class="button" onClick={retry}>
                Try again
              </button>
              <button class="button quiet" onClick={closeToast}>
                Dismiss
              </button>
            </div>
          )}
        </div>
      )}
    </div>
  );
}
