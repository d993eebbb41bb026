import { Store } from "../lib/store";

const KEY = "fencepost.theme";
export const THEMES = ["system", "light", "dark"] as const;

export const theme = new Store(localStorage.getItem(KEY) ?? "system");

export function applyTheme() {
  document.documentElement.dataset.theme = theme.value;
}

theme.subscribe((value) => {
  localStorage.setItem(KEY, value);
  applyTheme();
});
