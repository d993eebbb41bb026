import type { DiffFile, Line } from "./model";

export interface Comment {
  /** Names the artifact, the file and the line. */
  key: string;
  path: string;
  /** Such as `line 12`, or `removed line 12`. */
  where: string;
  quote: string;
  text: string;
}

/** A reviewer's comments on lines, and how to change them. */
export interface Review {
  comments: Comment[];
  setComments: (comments: Comment[]) => void;
}

const QUOTED_CHARACTERS = 200;

export const whereIs = (line: Line) => (line.new === undefined ? `removed line ${line.old ?? 0}` : `line ${line.new}`);

export const commentKey = (digest: string, { path }: DiffFile, line: Line) => `${digest} ${whereIs(line)} ${path}`;

export function newComment(digest: string, file: DiffFile, line: Line): Comment {
  // A note holds no control characters, and the cut may have split a pair of surrogates.
  const quote = line.text
    .trim()
    .slice(0, QUOTED_CHARACTERS)
    .replace(/[\p{Cc}\p{Cs}]/gu, " ");
  return { key: commentKey(digest, file, line), path: file.path, where: whereIs(line), quote, text: "" };
}

export const written = (comments: Comment[]) => comments.filter(({ text }) => text.trim());

/** The decision's note, followed by each comment with its place and its line. */
export function noteWith(note: string, comments: Comment[]): string {
  const each = written(comments).map(
    ({ path, where, quote, text }) => `${path}, ${where}:\n> ${quote}\n${text.trim()}`,
  );
  return [note.trim(), ...each].filter(Boolean).join("\n\n");
}
