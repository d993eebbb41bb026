import { Fragment } from "preact";
import { useMemo } from "preact/hooks";
import { arrowsAmong } from "../lib/focus";
import { Code } from "./Code";
import { commentKey, newComment, whereIs } from "./comments";
import { languageOf } from "./languages";
import { LineComment } from "./LineComment";
import { marksOf } from "./marks";
import type { DiffFile, Line } from "./model";
import { showing } from "./position";
import { linesIn, type Row } from "./rows";
import { matchMarks } from "./search";
import type { View } from "./view";

const SIGNS: Partial<Record<Line["kind"], string>> = { added: "+", removed: "−" };

const isContent = ({ kind }: Line) => kind !== "hunk" && kind !== "note";

interface Props {
  file: DiffFile;
  rows: Row[];
  pairs: Map<Line, Line>;
  view: View;
}

/** Some neighbouring rows of a file, with their comments. */
export function Block({ file, rows, pairs, view: { digest, pattern, target, review } }: Props) {
  const marks = useMemo(() => marksOf(rows.flatMap(linesIn), languageOf(file.path), pairs), [rows, file, pairs]);
  const comments = new Map(review?.comments.map((comment) => [comment.key, comment]));
  const commentOn = (line: Line) => (isContent(line) ? comments.get(commentKey(digest, file, line)) : undefined);
  const content = rows.flatMap(linesIn).filter(isContent);
  const tabStop = content.find((line) => line === target?.line) ?? content[0];

  const sign = (line: Line) => {
    if (!review || !isContent(line)) return <span class="sign">{SIGNS[line.kind]}</span>;
    const open = (event: { currentTarget: HTMLElement }) => {
      event.currentTarget.focus();
      if (!commentOn(line)) review.setComments([...review.comments, newComment(digest, file, line)]);
    };
    const label = `Comment on ${whereIs(line)}`;
    return (
      <button class="sign" aria-label={label} title={label} tabIndex={line === tabStop ? 0 : -1} onClick={open}>
        {SIGNS[line.kind]}
      </button>
    );
  };
  const cell = (line: Line | undefined, sides: ("old" | "new")[]) => {
    if (!line) return <div class="line absent" />;
    const found = matchMarks(line.text, pattern, target?.line === line ? target.column : undefined);
    return (
      <div ref={showing({ file, line })} class={`line ${line.kind}${target?.line === line ? " sought" : ""}`}>
        {sides.map((side) => (
          <span key={side} class="gutter">
            {isContent(line) && line[side]}
          </span>
        ))}
        {sign(line)}
        <span class="text">
          <Code text={line.text} marks={[...(marks.get(line) ?? []), ...found]} />
        </span>
      </div>
    );
  };
  return (
    <div class="diff-block" onKeyDown={arrowsAmong("button.sign", ".diff-files")}>
      {rows.map((row, index) => (
        <Fragment key={index}>
          {"whole" in row ? (
            cell(row.whole, ["old", "new"])
          ) : (
            <div class="sides">
              {cell(row.left, ["old"])}
              {cell(row.right, ["new"])}
            </div>
          )}
          {linesIn(row)
            .map(commentOn)
            .map((comment) => comment && review && <LineComment key={comment.key} comment={comment} review={review} />)}
        </Fragment>
      ))}
    </div>
  );
}
