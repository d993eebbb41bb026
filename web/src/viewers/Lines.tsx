import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { count as counted } from "../lib/format";
import { Notice } from "../ui/layout";
import type { Row } from "./rows";
import { Visible } from "./Visible";

/** Up to this many rows are all in the page, wrapped and open to the browser's search. */
const WHOLE = 600;
const ROW_PX = 20;
const WINDOW_PX = 560;
const OVERSCAN = 20;
/** Browsers cap an element's height. Beyond this, a pixel of scrolling moves the rows by more than a pixel. */
const TALLEST_PX = 8_000_000;

interface Props {
  label: string;
  rows: Row[];
  /** Stays at the end as rows are added, unless the reader has scrolled away from it. */
  tail?: boolean;
}

function Line({ row }: { row: Row }) {
  return (
    <div class={`line ${row.kind ?? ""}`}>
      {row.number !== undefined && <span class="gutter">{row.number || ""}</span>}
      <span class="text">
        <Visible text={row.text} />
      </span>
    </div>
  );
}

/** Any number of rows of code, of which only those in view are rendered once they are many. */
export function Lines({ label, rows, tail }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const atEnd = useRef(true);
  const [top, setTop] = useState(0);
  const count = rows.length;
  const windowed = count > WHOLE;

  useLayoutEffect(() => {
    if (!tail || !atEnd.current || !frame.current) return;
    frame.current.scrollTop = frame.current.scrollHeight;
    setTop(frame.current.scrollTop);
  }, [tail, count]);

  const onScroll = ({ currentTarget: { scrollTop, scrollHeight, clientHeight } }: { currentTarget: HTMLElement }) => {
    atEnd.current = scrollHeight - scrollTop - clientHeight < ROW_PX;
    if (windowed) setTop(scrollTop);
  };

  const height = Math.min(count * ROW_PX, TALLEST_PX);
  const position = (Math.min(1, top / (height - WINDOW_PX)) * (count * ROW_PX - WINDOW_PX)) / ROW_PX;
  const first = windowed ? Math.max(0, Math.floor(position) - OVERSCAN) : 0;
  const shown = windowed ? rows.slice(first, Math.ceil(position) + WINDOW_PX / ROW_PX + OVERSCAN) : rows;
  const lines = shown.map((row, index) => <Line key={first + index} row={row} />);

  return (
    <>
      {windowed && !tail && (
        <Notice tone="warn">
          Only part of these {counted(count)} rows is in view. Scroll the box down, and sideways for long lines. The
          browser’s search does not reach the rest.
        </Notice>
      )}
      <div
        ref={frame}
        class={windowed ? "lines windowed" : "lines"}
        style={{ maxHeight: windowed || tail ? `${WINDOW_PX}px` : "none" }}
        role="group"
        aria-label={label}
        tabIndex={windowed || tail ? 0 : undefined}
        onScroll={onScroll}
      >
        {windowed ? (
          <div style={{ height: `${height}px`, paddingTop: `${top - (position - first) * ROW_PX}px` }}>{lines}</div>
        ) : (
          lines
        )}
      </div>
    </>
  );
}
