import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { NearView } from "../ui/NearView";
import { Chips } from "../ui/values";
import { Picture } from "../viewers/Picture";
import { Visible } from "../viewers/Visible";
import { Block } from "./Block";
import { Code } from "./Code";
import { Counts } from "./Counts";
import { isGenerated } from "./generated";
import { cannotBeShown, type DiffFile } from "./model";
import { showing } from "./position";
import { counterparts, inBlocks, linesIn, sideBySide } from "./rows";
import { matchMarks } from "./search";
import { ROW_PX, type View } from "./view";

function Lines({ file, view }: { file: DiffFile; view: View }) {
  const paired = useMemo(() => sideBySide(file.lines), [file]);
  const pairs = useMemo(() => counterparts(paired), [paired]);
  const blocks = useMemo(
    () => inBlocks(view.layout === "split" ? paired : file.lines.map((whole) => ({ whole }))),
    [file, paired, view.layout],
  );
  const sought = view.target?.file === file ? view.target.line : undefined;
  return (
    <div class="lines">
      {blocks.map((rows, index) => (
        <NearView
          key={`${view.layout} ${index}`}
          guess={rows.length * ROW_PX}
          always={view.isSmall || (sought !== undefined && rows.some((row) => linesIn(row).includes(sought)))}
        >
          {() => <Block file={file} rows={rows} pairs={pairs} view={view} />}
        </NearView>
      ))}
    </div>
  );
}

function Binary({ file }: { file: DiffFile }) {
  const { before, after } = file.images ?? {};
  return (
    <div class="pictures">
      {before && <Picture image={before} caption="Before" />}
      {after && <Picture image={after} caption="After" />}
      {cannotBeShown(file) && <p class="muted">This binary change cannot be shown. Download the diff to check it.</p>}
    </div>
  );
}

interface Props {
  file: DiffFile;
  view: View;
  open: boolean;
  onToggle: () => void;
}

export function FileView({ file, view, open, onToggle }: Props) {
  const { path, oldPath, binary, lines } = file;
  const target = view.target?.file === file ? view.target : undefined;
  const element = useRef<HTMLDivElement | null>(null);
  useLayoutEffect(() => {
    const line = element.current?.querySelector(".sought");
    if (line) (line.querySelector(".current") ?? line).scrollIntoView({ block: "center" });
    else if (target) element.current?.scrollIntoView();
  }, [target]);

  const flag = view.flags?.get(path);
  const remarks = [...file.remarks, ...(binary ? ["Binary"] : []), ...(isGenerated(file) ? ["Generated"] : [])];
  return (
    <div
      ref={(own) => {
        element.current = own;
        showing({ file })(own);
      }}
      class="diff-file"
      role="group"
      aria-label={path}
    >
      <div class="diff-file-head">
        <button class="fold" aria-expanded={open} onClick={onToggle}>
          {oldPath && (
            <span class="muted">
              <Visible text={oldPath} /> →{" "}
            </span>
          )}
          <Code text={path} marks={matchMarks(path, view.pattern, target?.line ? undefined : target?.column)} />
        </button>
        {flag && <span class="state pill warn">{flag}</span>}
        <Chips of={remarks} />
        <Counts {...file} />
      </div>
      {open && binary && <Binary file={file} />}
      {open && lines.length > 0 && <Lines file={file} view={view} />}
    </div>
  );
}
