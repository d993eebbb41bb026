import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import type { Loaded } from "../api/queries";
import { words } from "../lib/format";
import { Visible } from "../viewers/Visible";
import { Command } from "./Copy";
import { State, type Tone } from "./State";

interface Parent {
  children?: ComponentChildren;
}

export function useTitle(title: string) {
  useEffect(() => {
    document.title = `${title} · Fencepost`;
  }, [title]);
}

interface PageFrame extends Parent {
  title: string;
  /** The path of the list that this page belongs to. */
  under?: string;
  /** A page above this one that is no list. */
  above?: { href: string; title: string };
  state?: string;
  about?: ComponentChildren;
  actions?: ComponentChildren;
}

export function Page({ title, under, above, state, about, actions, children }: PageFrame) {
  useTitle(title);
  const crumb = above ?? (under && { href: `#/${under}`, title: words(under) });
  return (
    <>
      <div class="page-head">
        <div class="page-title">
          {crumb && (
            <a class="crumb" href={crumb.href}>
              ‹ {crumb.title}
            </a>
          )}
          <div class="row">
            <h1>
              <Visible text={title} />
            </h1>
            {state && <State of={state} pill />}
          </div>
          {about && <p class="muted">{about}</p>}
        </div>
        <div class="row">{actions}</div>
      </div>
      {children}
    </>
  );
}

/** A main column, with facts beside it where there is room. */
export function Split({ aside, children }: Parent & { aside: ComponentChildren }) {
  return (
    <div class="split">
      <div class="stack">{children}</div>
      <div class="stack">{aside}</div>
    </div>
  );
}

interface CardFrame extends Parent {
  title?: string;
  actions?: ComponentChildren;
  /** For content that reaches the edges, as tables and code do. */
  flush?: boolean;
}

export function Card({ title, actions, flush, children }: CardFrame) {
  return (
    <section class="card" aria-label={title}>
      {title && (
        <div class="card-head">
          <h2>
            <Visible text={title} />
          </h2>
          <div class="row">{actions}</div>
        </div>
      )}
      {flush ? children : <div class="card-body">{children}</div>}
    </section>
  );
}

/** Names with their values. Those without a value are left out. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }) {
  return (
    <dl class="facts">
      {Object.entries(of).map(
        ([name, value]) =>
          (value || value === 0) && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

export function Notice({ tone, children }: Parent & { tone: Tone }) {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : undefined}>
      {children}
    </div>
  );
}

export function Empty({ title, command, children }: Parent & { title: string; command?: string }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p class="muted">{children}</p>}
      {command && <Command text={command} />}
    </div>
  );
}

export const Loading = () => (
  <div class="loading" aria-busy="true">
    Loading…
  </div>
);

/** Why something could not be read, if that is so. */
export function Failure({ of: { error, retry } }: { of: Loaded<unknown> }) {
  if (!error) return null;
  return (
    <Notice tone="bad">
      <div class="failure">
        <span>{error}</span>
        {retry && (
          <button class="button" onClick={retry}>
            Try again
          </button>
        )}
      </div>
    </Notice>
  );
}

/** Renders data once it is there. Data that could not be refreshed stays, below the reason. */
export function Await<T>({ for: loaded, children }: { for: Loaded<T>; children: (data: T) => ComponentChildren }) {
  return (
    <>
      <Failure of={loaded} />
      {loaded.data === undefined ? !loaded.error && <Loading /> : children(loaded.data)}
    </>
  );
}
