import { useState } from "preact/hooks";
import { hasDrafts } from "../api/drafts";
import { connection } from "../api/live";
import { useGet } from "../api/queries";
import { can, me } from "../api/session";
import { openForm } from "../forms/Form";
import { words } from "../lib/format";
import { useStore } from "../lib/store";
import { signOut } from "../sign-in/flows";
import { Icon } from "../ui/Icon";
import { mayOpen, SECTIONS } from "./sections";
import { showShortcuts } from "./shortcuts";
import { theme, THEMES } from "./theme";

/** The entries of the navigation that this token may open. */
export const openSections = () => SECTIONS.filter(mayOpen).flatMap(({ path, nav }) => (nav ? { path, ...nav } : []));

function PendingCount() {
  const { data } = useGet("/approvals", { query: { state: "pending", limit: 20 } });
  return data?.items.length ? (
    <span class="count">
      {data.items.length}
      {data.next_cursor && "+"}
    </span>
  ) : null;
}

function Connection() {
  const state = useStore(connection);
  return (
    <span class={`connection ${state}`} role="status" aria-label="Connection">
      {words(state)}
    </span>
  );
}

function confirmSignOut() {
  if (!hasDrafts()) return void signOut();
  openForm({
    title: "Sign out?",
    about: "This browser holds notes, comments or edits that were not sent. Signing out deletes them.",
    submit: "Delete them and sign out",
    tone: "danger",
    onSubmit: signOut,
  });
}

function Account() {
  const current = useStore(theme);
  return (
    <div class="account">
      <div class="truncate">
        <strong>{me.value?.subject}</strong>
        <div class="muted truncate">{me.value?.tenant ?? "Operator"}</div>
      </div>
      <div class="row">
        <select aria-label="Theme" value={current} onChange={(event) => theme.set(event.currentTarget.value)}>
          {THEMES.map((name) => (
            <option key={name} value={name}>
              {words(name)}
            </option>
          ))}
        </select>
        <button class="button icon" aria-label="Keyboard shortcuts" title="Keyboard shortcuts" onClick={showShortcuts}>
          <Icon name="keyboard" />
        </button>
        <button class="button icon" aria-label="Sign out" title="Sign out" onClick={confirmSignOut}>
          <Icon name="exit" />
        </button>
      </div>
    </div>
  );
}

export function Navigation({ path }: { path: string }) {
  const [open, setOpen] = useState(false);
  const sections = openSections();
  return (
    <header class={open ? "sidebar open" : "sidebar"}>
      <div class="brand">
        <a href="#/">
          <img src="icon.svg" alt="" width={22} height={22} />
          Fencepost
        </a>
        {can("tasks:read", "audit:read") && <Connection />}
        <button class="button icon menu" aria-label="Menu" aria-expanded={open} onClick={() => setOpen(!open)}>
          <Icon name="menu" />
        </button>
      </div>
      <nav aria-label="Main">
        {sections.map((section, index) => (
          <div key={section.path}>
            {index > 0 && sections[index - 1]?.group !== section.group && <div class="group">{section.group}</div>}
            <a
              href={`#/${section.path}`}
              aria-current={path.split("/")[1] === section.path ? "page" : undefined}
              onClick={() => setOpen(false)}
            >
              <Icon name={section.icon} />
              {section.title}
              {section.path === "approvals" && <PendingCount />}
            </a>
          </div>
        ))}
      </nav>
      <Account />
    </header>
  );
}
