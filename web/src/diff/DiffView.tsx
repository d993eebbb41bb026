import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { plural, sum } from "../lib/format";
import { narrow } from "../lib/screen";
import { Store, useStore } from "../lib/store";
import { NearView } from "../ui/NearView";
import type { Review } from "./comments";
import { Counts } from "./Counts";
import { FileList } from "./FileList";
import { FileView } from "./FileView";
import { isGenerated } from "./generated";
import { cannotBeShown, type DiffFile } from "./model";
import { placeInView } from "./position";
import type { Layout } from "./rows";
import type { Place } from "./search";
import { SearchBox } from "./SearchBox";
import { ROW_PX, type View } from "./view";

const SMALL_LINES = 600;
const HEAD_PX = 50;

const STORED_LAYOUT = "fencepost.diff-layout";
const chosenLayout = new Store<Layout>(localStorage.getItem(STORED_LAYOUT) === "split" ? "split" : "unified");
chosenLayout.subscribe((layout) => localStorage.setItem(STORED_LAYOUT, layout));

export interface Reviewing {
  review?: Review;
  flags?: View["flags"];
  /** Stays in view beside the search. */
  tools?: ComponentChildren;
}

interface Props extends Reviewing {
  digest: string;
  files: DiffFile[];
  /** Another diff on the page is the main one. */
  secondary?: boolean;
}

/** A diff of any size. Only what is near the window is rendered. */
export function DiffView({ digest, files, review, flags, tools, secondary }: Props) {
  const isNarrow = useStore(narrow);
  const chosen = useStore(chosenLayout);
  const shown = useRef<HTMLDivElement>(null);
  const [pattern, setPattern] = useState<RegExp>();
  const [target, setTarget] = useState<Place>();
  const [toggled, setToggled] = useState(new Map<DiffFile, boolean>());

  const isOpen = (file: DiffFile) =>
    toggled.get(file) ?? !(isGenerated(file) || (cannotBeShown(file) && !file.lines.length));
  const setOpen = (file: DiffFile, open: boolean) => setToggled(new Map(toggled).set(file, open));
  const goTo = (place?: Place) => {
    if (place?.line) setOpen(place.file, true);
    setTarget(place);
  };
  const isSmall = sum(files.map(({ lines }) => lines.length + 2)) <= SMALL_LINES;
  const layout = isNarrow ? "unified" : chosen;
  const changeLayout = () => {
    const place = placeInView(shown.current);
    chosenLayout.set(layout === "split" ? "unified" : "split");
    // Rows have other heights in the other layout, so the same scroll position would show other lines.
    if (place?.line) setTarget({ ...place });
  };
  const view: View = { digest, layout, isSmall, pattern, target, review, flags };
  const total = (side: "added" | "removed") => sum(files.map((file) => file[side]));
  return (
    <div class="diff-frame">
      <div class="diff">
        <div class="diff-tools">
          <span class="nowrap">
            {plural(files.length, "file")} <Counts added={total("added")} removed={total("removed")} />
          </span>
          <SearchBox
            files={files}
            takesShortcut={!isSmall && !secondary}
            onFound={(found, place) => {
              setPattern(found);
              goTo(place);
            }}
          />
          {!isNarrow && (
            <label class="tick">
              <input type="checkbox" checked={layout === "split"} onChange={changeLayout} />
              Side by side
            </label>
          )}
          {tools}
        </div>
        {files.length > 1 && <FileList files={files} view={view} onChoose={goTo} />}
        <div ref={shown} class="diff-files">
          {files.map((file, index) => (
            <NearView
              key={index}
              guess={HEAD_PX + (isOpen(file) ? file.lines.length * ROW_PX : 0)}
              always={isSmall || target?.file === file}
            >
              {() => (
                <FileView file={file} view={view} open={isOpen(file)} onToggle={() => setOpen(file, !isOpen(file))} />
              )}
            </NearView>
          ))}
        </div>
      </div>
    </div>
  );
}
