import { go } from "../lib/location";
import { showDialog } from "../ui/Dialog";
import { SECTIONS } from "./sections";

export function showShortcuts() {
  const keys = [
    ["j", "Next row"],
    ["k", "Previous row"],
    ["/", "Filter"],
    ["?", "These shortcuts"],
    ...SECTIONS.flatMap(({ nav }) => (nav?.key ? [[`g ${nav.key}`, nav.title]] : [])),
  ];
  showDialog(
    "Keyboard shortcuts",
    <ul class="shortcuts">
      {keys.map(([key, does]) => (
        <li key={key}>
          {does} <kbd>{key}</kbd>
        </li>
      ))}
    </ul>,
  );
}

function moveFocus(by: number) {
  const links = [...document.querySelectorAll<HTMLElement>("main .row-link")];
  links[Math.max(0, links.findIndex((link) => link === document.activeElement) + by)]?.focus();
}

let afterG = false;

export function onShortcut(event: KeyboardEvent) {
  const typing =
    event.target instanceof Element && event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const section = afterG ? SECTIONS.find(({ nav }) => nav?.key === event.key) : undefined;
  afterG = event.key === "g";

  if (section) go(`#/${section.path}`);
  else if (event.key === "j") moveFocus(1);
  else if (event.key === "k") moveFocus(-1);
  else if (event.key === "/") document.querySelector<HTMLElement>("main .filter input")?.focus();
  else if (event.key === "?") showShortcuts();
  else return;
  event.preventDefault();
}
