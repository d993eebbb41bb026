import { Store } from "./store";

const phone = matchMedia("(max-width: 600px)");

/** Whether the window is as narrow as a phone's. */
export const narrow = new Store(phone.matches);
phone.addEventListener("change", ({ matches }) => narrow.set(matches));
