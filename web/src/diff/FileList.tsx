import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { arrowsAmong } from "../lib/focus";
import { count, plural } from "../lib/format";
import { Visible } from "../viewers/Visible";
import { commentKey, written } from "./comments";
import { Counts } from "./Counts";
import type { DiffFile } from "./model";
import { placeInView } from "./position";
import type { Place } from "./search";
import type { View } from "./view";

const MOST_LISTED = 2000;

/** Follows the file that is in the middle of the window, and keeps its entry in the list's view. */
function useCurrentFile() {
  const list = useRef<HTMLUListElement>(null);
  const [current, setCurrent] = useState<DiffFile>();
  useEffect(() => {
    const follow = () => setCurrent((last) => placeInView(list.current?.nextElementSibling)?.file ?? last);
    addEventListener("scroll", follow);
    return () => removeEventListener("scroll", follow);
  }, []);
  useLayoutEffect(() => {
    const entry = list.current?.querySelector("[aria-current=true]")?.getBoundingClientRect();
    const frame = list.current?.getBoundingClientRect();
    // Not scrollIntoView, which would move the page too.
    if (entry && frame && (entry.top < frame.top || entry.bottom > frame.bottom))
      list.current?.scrollBy(0, entry.top - frame.top - frame.height / 2);
  }, [current]);
  return { list, current };
}

export function FileList({
  files,
  view,
  onChoose,
}: {
  files: DiffFile[];
  view: View;
  onChoose: (place: Place) => void;
}) {
  const { list, current } = useCurrentFile();
  const comments = written(view.review?.comments ?? []);
  const listed = files.slice(0, MOST_LISTED);
  const tabStop = listed.find((file) => file === current) ?? listed[0];
  return (
    <ul ref={list} class="diff-list" aria-label="Changed files" onKeyDown={arrowsAmong("button", ".diff-list")}>
      {listed.map((file, index) => {
        const { path } = file;
        const name = path.slice(path.lastIndexOf("/") + 1);
        const own = comments.filter((comment) => comment.path === path).map(({ key }) => key);
        const notes = [view.flags?.get(path), own.length > 0 && plural(own.length, "comment")]
          .filter(Boolean)
          .join(" · ");
        const firstCommented = () => file.lines.find((line) => own.includes(commentKey(view.digest, file, line)));
        return (
          <li key={index}>
            <button
              aria-current={file === current}
              tabIndex={file === tabStop ? 0 : -1}
              onClick={() => onChoose({ file, line: firstCommented() })}
            >
              <span class="path">
                <span class="muted">
                  <Visible text={path.slice(0, path.length - name.length)} />
                </span>
                <Visible text={name} />
                {file.remarks.length > 0 && <small class="muted"> {file.remarks.join(" · ")}</small>}
                {notes && <small class="ink warn"> {notes}</small>}
              </span>
              {file.binary ? <span class="muted">Binary</span> : <Counts {...file} />}
            </button>
          </li>
        );
      })}
      {files.length > MOST_LISTED && (
        <li class="muted">The search finds the other {count(files.length - MOST_LISTED)}.</li>
      )}
    </ul>
  );
}
