import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { count } from "../lib/format";
import { Visible } from "../viewers/Visible";
import type { DiffFile } from "./model";
import { findAll, MOST_MATCHES, patternOf, type Place } from "./search";

interface Props {
  files: DiffFile[];
  /** Takes the browser's own shortcut, whose search would miss what is not in view. */
  takesShortcut: boolean;
  onFound: (pattern?: RegExp, place?: Place) => void;
}

export function SearchBox({ files, takesShortcut, onFound }: Props) {
  const input = useRef<HTMLInputElement>(null);
  const [search, setSearch] = useState<{ pattern?: RegExp; found: Place[]; at: number }>({ found: [], at: 0 });
  const { pattern, found, at } = search;
  const show = (next: typeof search) => {
    setSearch(next);
    const place = next.found[next.at];
    // A new object, so that going to the only match again scrolls there again.
    onFound(next.pattern, place && { ...place });
  };
  const find = (text: string) => {
    const pattern = patternOf(text);
    show({ pattern, found: pattern ? findAll(files, pattern) : [], at: 0 });
  };
  const step = (by: number) => found.length > 0 && show({ ...search, at: (at + by + found.length) % found.length });

  useLayoutEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      // A second press goes to the browser.
      if (!(event.ctrlKey || event.metaKey) || event.key !== "f" || document.activeElement === input.current) return;
      event.preventDefault();
      input.current?.select();
    };
    if (takesShortcut) addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, [takesShortcut]);

  const total = count(found.length) + (found.length === MOST_MATCHES ? "+" : "");
  return (
    <div class="row diff-search">
      <label class="filter">
        <span>Search</span>
        <input
          ref={input}
          placeholder="names and lines"
          autoCapitalize="none"
          spellcheck={false}
          onInput={(event) => find(event.currentTarget.value)}
          onKeyDown={(event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1)}
        />
      </label>
      {found.length > 0 && (
        <>
          <button class="button icon" aria-label="Previous match" onClick={() => step(-1)}>
            ↑
          </button>
          <button class="button icon" aria-label="Next match" onClick={() => step(1)}>
            ↓
          </button>
        </>
      )}
      <span class="muted nowrap" role="status">
        {pattern && (found.length ? `${count(at + 1)} of ${total}` : "No match")}
      </span>
      <span class="muted truncate match-file">
        {found[at] && <Visible text={found[at].file.path.replace(/.*\//, "")} />}
      </span>
    </div>
  );
}
