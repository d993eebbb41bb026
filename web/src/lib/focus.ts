/** A handler by which the up and down arrows move the focus among many buttons, of which Tab reaches only a few. */
export const arrowsAmong = (buttons: string, within: string) => (event: KeyboardEvent) => {
  const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const { target } = event;
  if (!by || !(target instanceof HTMLElement) || !target.matches(buttons)) return;
  const all = [...(target.closest(within)?.querySelectorAll<HTMLElement>(buttons) ?? [])];
  all[all.indexOf(target) + by]?.focus();
  event.preventDefault();
};
