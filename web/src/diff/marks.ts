import { diffWordsWithSpace } from "diff";
import { highlighter } from "./languages";
import type { Line } from "./model";

/** A stretch of a line that has a CSS class. */
export interface Mark {
  from: number;
  to: number;
  name: string;
}

type Tree = ReturnType<typeof highlighter.highlight>;

/** Grammars and word diffs can take very long on longer lines, which nobody wrote by hand anyway. */
const LONGEST_MARKED = 500;

/** The syntax marks of each of these lines, which are read as one piece of code. */
function syntaxOf(language: string, lines: Line[]): Mark[][] {
  const marks: Mark[][] = [[]];
  let column = 0;
  const walk = (nodes: Tree["children"], name?: string) => {
    for (const node of nodes) {
      if (node.type === "element") walk(node.children, String((node.properties.className as string[])[0]));
      if (node.type !== "text") continue;
      for (const [index, piece] of node.value.split("\n").entries()) {
        if (index) {
          marks.push([]);
          column = 0;
        }
        if (name) marks.at(-1)?.push({ from: column, to: column + piece.length, name });
        column += piece.length;
      }
    }
  };
  const code = lines.map(({ text }) => (text.length > LONGEST_MARKED ? "" : text)).join("\n");
  walk(highlighter.highlight(language, code).children);
  return marks;
}

/** The words in which a line differs from its counterpart. If most of them do, marks would only be noise. */
function changedWords({ text }: Line, counterpart: Line): Mark[] {
  if (Math.max(text.length, counterpart.text.length) > LONGEST_MARKED) return [];
  const marks: Mark[] = [];
  let column = 0;
  let kept = 0;
  for (const { added, removed, value } of diffWordsWithSpace(counterpart.text, text)) {
    if (removed) continue;
    if (added) marks.push({ from: column, to: column + value.length, name: "changed" });
    else kept += value.trim().length;
    column += value.length;
  }
  return kept * 3 >= Math.max(text.trim().length, counterpart.text.trim().length) ? marks : [];
}

/** Marks the syntax and the changed words of some neighbouring lines. Each hunk and each side is read by itself. */
export function marksOf(lines: Line[], language: string | undefined, pairs: Map<Line, Line>): Map<Line, Mark[]> {
  const marks = new Map<Line, Mark[]>();
  const hunks: Line[][] = [[]];
  for (const line of lines) {
    if (line.kind === "hunk") hunks.push([]);
    else hunks.at(-1)?.push(line);
  }
  for (const hunk of language ? hunks : []) {
    for (const side of ["old", "new"] as const) {
      const own = hunk.filter((line) => line[side] !== undefined);
      const syntax = syntaxOf(language ?? "", own);
      own.forEach((line, index) => marks.set(line, syntax[index] ?? []));
    }
  }
  for (const line of lines) {
    const counterpart = pairs.get(line);
    if (counterpart) marks.set(line, [...(marks.get(line) ?? []), ...changedWords(line, counterpart)]);
  }
  return marks;
}

/** Cuts a part of a text wherever a mark begins or ends, and gives each piece the names of the marks over it. */
export function pieces(text: string, marks: Mark[], from: number, to: number) {
  const within = marks.filter((mark) => mark.from < to && mark.to > from);
  const edges = within.flatMap((mark) => [Math.max(from, mark.from), Math.min(to, mark.to)]);
  const cuts = [...new Set([from, ...edges, to])].sort((a, b) => a - b);
  return cuts.slice(1).map((end, index) => {
    const start = cuts[index] ?? 0;
    const names = within.filter((mark) => mark.from <= start && mark.to >= end).map(({ name }) => name);
    return { text: text.slice(start, end), names: names.join(" ") };
  });
}
