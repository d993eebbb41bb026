export interface Row {
  text: string;
  /** The row's CSS class. */
  kind?: string;
  /** For the gutter, which stays blank with 0. */
  number?: number;
}

/** A longer line goes on in further rows, so that no row is slow to lay out. */
const WIDEST = 1000;

export function pushLine(rows: Row[], { text, kind, number }: Row) {
  let start = 0;
  do {
    let end = start + WIDEST;
    // Keep a surrogate pair together.
    if ((text.codePointAt(end - 1) ?? 0) > 0xffff) end++;
    rows.push({ text: text.slice(start, end), kind, number: start && number ? 0 : number });
    start = end;
  } while (start < text.length);
}

export const linesOf = (text: string) => (text.endsWith("\n") ? text.slice(0, -1) : text).split("\n");

export function textRows(text: string): Row[] {
  const rows: Row[] = [];
  for (const line of linesOf(text)) pushLine(rows, { text: line });
  return rows;
}
