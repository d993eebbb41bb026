import { useState } from "preact/hooks";
import { words } from "../lib/format";
import { go, place, withQuery } from "../lib/location";

interface TabsProps {
  /** The parameter of the URL's query. */
  name: string;
  options: readonly string[];
  current: string | undefined;
  /** Adds a first tab for when the parameter is absent. */
  all?: boolean;
}

export function Tabs({ name, options, current = "", all }: TabsProps) {
  if (options.length < 2) return null;
  return (
    <nav class="tabs" aria-label={words(name)}>
      {(all ? ["", ...options] : options).map((option) => (
        <a key={option} href={withQuery({ [name]: option })} aria-current={option === current}>
          {words(option || "all")}
        </a>
      ))}
    </nav>
  );
}

/** The URL's query, once a filter that is still being typed has been applied. A tap leaves the focus where it was. */
export function appliedQuery(): URLSearchParams {
  if (document.activeElement instanceof HTMLInputElement) document.activeElement.blur();
  return place.value.query;
}

interface FilterProps {
  name: string;
  query: URLSearchParams;
  placeholder?: string;
  /** Takes several values, with commas between them. */
  many?: boolean;
  type?: "date";
}

/** A parameter of the URL's query, applied on Enter or on leaving the box. */
export function Filter({ name, query, placeholder, many, type }: FilterProps) {
  const [draft, setDraft] = useState<string>();
  const apply = (text: string) => {
    go(withQuery({ [name]: (many ? text.split(",") : [text]).map((part) => part.trim()) }));
    setDraft(undefined);
  };
  return (
    <label class="filter">
      <span>{words(name)}</span>
      <input
        // Preact's types allow no `type` that is only known at run time.
        {...(type && { type: type as "text" })}
        value={draft ?? query.getAll(name).join(", ")}
        placeholder={placeholder}
        autoCapitalize="none"
        spellcheck={false}
        onInput={(event) => setDraft(event.currentTarget.value)}
        onChange={(event) => apply(event.currentTarget.value)}
      />
    </label>
  );
}
