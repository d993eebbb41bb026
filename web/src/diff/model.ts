export interface Line {
  /** A `hunk` is the header of one. A `note` is any other line of the patch that is not a file's content. */
  kind: "added" | "removed" | "context" | "hunk" | "note";
  /** Without its sign. */
  text: string;
  /** Its number before the change. For a hunk, that of its first line. */
  old?: number;
  new?: number;
}

/** Gives a binary file's content, if the patch holds all of it. */
export type Content = () => Promise<Uint8Array<ArrayBuffer>>;

export interface DiffFile {
  path: string;
  /** Of a file that was renamed or copied. */
  oldPath?: string;
  /** What else there is to say, such as “New” or “Executable”. */
  remarks: string[];
  lines: Line[];
  added: number;
  removed: number;
  binary?: { before?: Content; after?: Content; isDeleted: boolean };
  images?: { before?: Blob; after?: Blob };
  /** Its part of the patch, as it came. */
  source: string;
}

export interface Diff {
  /** The commit that it applies to, if it names one. */
  base?: string;
  files: DiffFile[];
}

export function fileOf(path: string, lines: Line[], rest: Partial<DiffFile> = {}): DiffFile {
  const counted = (kind: Line["kind"]) => lines.reduce((total, line) => total + Number(line.kind === kind), 0);
  return { path, lines, added: counted("added"), removed: counted("removed"), remarks: [], source: "", ...rest };
}

/** Its change can be neither read as text nor seen as an image. */
export const cannotBeShown = ({ binary, images }: DiffFile) =>
  binary !== undefined && !(binary.isDeleted ? images?.before : images?.after);
