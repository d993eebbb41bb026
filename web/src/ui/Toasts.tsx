import { Store, useStore } from "../lib/store";

const shown = new Store<{ text: string; tone: "good" | "bad" } | null>(null);
let timer: ReturnType<typeof setTimeout> | undefined;

export function toast(text: string, tone: "good" | "bad" = "good") {
  clearTimeout(timer);
  shown.set({ text, tone });
  timer = setTimeout(() => shown.set(null), tone === "bad" ? 10_000 : 4000);
}

export function Toasts() {
  const current = useStore(shown);
  return (
    <div class="toasts" aria-live="polite">
      {current && <div class={`notice ${current.tone}`}>{current.text}</div>}
    </div>
  );
}
