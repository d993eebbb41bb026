import { useEffect, useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { api } from "../api/client";
import { followEvents } from "../api/live";
import { useLoad } from "../api/queries";
import { can, me, session } from "../api/session";
import { messageOf } from "../lib/format";
import { place, replace } from "../lib/location";
import { useStore } from "../lib/store";
import { signOut, waiting } from "../sign-in/flows";
import { SignIn } from "../sign-in/SignIn";
import { closeDialog, DialogHost } from "../ui/Dialog";
import { Empty, Failure, Loading, Notice, Page } from "../ui/layout";
import { dropRetry, Toasts } from "../ui/Toasts";
import { Navigation, openSections } from "./Navigation";
import { mayOpen, SECTIONS } from "./sections";
import { onShortcut } from "./shortcuts";

function CurrentPage({ path, query }: typeof place.value) {
  const [crash, retry] = useErrorBoundary() as [unknown, () => void];
  const [, first, id = ""] = /^\/(\w*)(?:\/([\w-]+))?\/?$/.exec(path) ?? [];
  const section = SECTIONS.find((candidate) => candidate.path === first);
  const Content = id ? section?.detail : section?.list;

  if (crash) return <Failure of={{ error: `This page could not be shown: ${messageOf(crash)}`, retry }} />;
  if (!me.value?.tenant && first !== "tenants") {
    return (
      <Page title="No tenant">
        <Empty
          title="This is an operator’s token"
          command="fencepost token create --tenant default --subject ops --scope admin"
        >
          An operator belongs to no tenant, and sees no tenant’s data. <a href="#/tenants">Mint a token in one</a>, and
          sign in with that.
        </Empty>
      </Page>
    );
  }
  if (!section || !Content)
    return (
      <Page title="Not found">
        <Empty title="There is no such page" />
      </Page>
    );
  if (!mayOpen(section)) {
    return (
      <Page title="No access">
        <Empty title="Your token cannot read this">
          It needs the scope {section.scopes.join(" or ")}
          {section.also && ` and ${section.also}`}
          {section.unbound && ", and no agent"}.
        </Empty>
      </Page>
    );
  }
  return <Content id={id} query={query} />;
}

function Shell() {
  const { path, query } = useStore(place);
  const main = useRef<HTMLElement>(null);
  const focusMain = () => main.current?.focus({ preventScroll: true });

  useEffect(() => (can("tasks:read", "audit:read") ? followEvents() : undefined), []);
  useLayoutEffect(() => {
    addEventListener("keydown", onShortcut);
    return () => removeEventListener("keydown", onShortcut);
  }, []);
  useLayoutEffect(() => {
    const home = openSections()[0]?.path;
    if (path === "/" && home) replace(`#/${home}`);
    return () => {
      closeDialog();
      dropRetry();
      scrollTo(0, 0);
      focusMain();
    };
  }, [path]);

  return (
    <div class="shell">
      <button class="skip button" onClick={focusMain}>
        Skip to content
      </button>
      <Navigation path={path} />
      <main ref={main} tabIndex={-1}>
        {me.value?.agent && (
          <Notice tone="idle">
            Your token sees only the tasks of <strong>{me.value.agent}</strong>, and no runs or their approvals.
          </Notice>
        )}
        <CurrentPage key={path} path={path} query={query} />
      </main>
      <DialogHost />
    </div>
  );
}

/** Finds out who the session is, and keeps asking until the server answers. */
function Identify() {
  const { error } = useLoad("me", async (signal) => me.set(await api.get("/me", { signal })), {
    events: [],
    pollMs: 3000,
  });
  if (!error) return <Loading />;
  return (
    <main class="sign-in">
      <Notice tone="bad">{error} Trying again…</Notice>
      <button class="button" onClick={() => void signOut()}>
        Sign out
      </button>
    </main>
  );
}

export function App() {
  const current = useStore(session);
  const identity = useStore(me);
  if (useStore(waiting)) return <Loading />;
  return (
    <>
      {!current ? <SignIn /> : identity ? <Shell /> : <Identify key={current.key} />}
      <Toasts />
    </>
  );
}
