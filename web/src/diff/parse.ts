import { parsePatch, type StructuredPatch } from "diff";
import { linesOf } from "../viewers/rows";
import { attachLargeFiles, takeBinaryPatch } from "./binary";
import { fileOf, type Diff, type DiffFile, type Line } from "./model";

export const looksLikeDiff = (text: string) => /^(diff --git |--- .*\n\+\+\+ .*\n@@ )/m.test(text.slice(0, 4096));

const MODE = "(100644|100755|120000|160000)";
/**
 * A file's header exactly as git writes it. The file's name and remarks say all that such a header does. Git and the
 * library read other headers differently, so those are shown as they came.
 */
const HEADER = new RegExp(
  `^diff --git .+(\\nold mode ${MODE}\\nnew mode ${MODE}|\\n(new|deleted) file mode ${MODE})?` +
    "(\\n(dis)?similarity index \\d+%)?(\\n(?<verb>rename|copy) from .+\\n\\k<verb> to .+)?" +
    `(\\nindex \\w+\\.\\.\\w+( ${MODE})?)?(\\n--- .+\\n\\+\\+\\+ .+|\\nBinary files .+ differ)?\\n*$`,
);
const HUNK = /^@@\s/;
const BASE = /^base-commit: (\w+)\n/;
const LARGE_FILE = "lfs-object: ";
const MODES: Record<string, string> = { "100755": "Executable", "120000": "Symbolic link", "160000": "Submodule" };

const asNotes = (texts: string[]): Line[] => texts.map((text) => ({ kind: "note", text }));

function remarksOn(patch: StructuredPatch, header: string[]): string[] {
  const { oldMode, newMode } = patch;
  const mode = newMode ?? oldMode ?? header.map((line) => /^index \S+ (\d+)$/.exec(line)?.[1]).find(Boolean);
  const remarks = [
    (patch.isCreate ?? patch.oldFileName === "/dev/null") && "New",
    (patch.isDelete ?? patch.newFileName === "/dev/null") && "Deleted",
    patch.isRename && "Renamed",
    patch.isCopy && "Copied",
    MODES[mode ?? ""],
    oldMode && newMode && `Mode ${oldMode} → ${newMode}`,
  ];
  return remarks.filter((remark) => typeof remark === "string");
}

function contentLines({ oldStart, newStart, lines }: StructuredPatch["hunks"][number]): Line[] {
  let before = oldStart;
  let after = newStart;
  return lines.map((signed) => {
    const text = signed.slice(1);
    if (signed.startsWith("+")) return { kind: "added", text, new: after++ };
    if (signed.startsWith("-")) return { kind: "removed", text, old: before++ };
    if (signed.startsWith("\\")) return { kind: "note", text: signed };
    return { kind: "context", text, old: before++, new: after++ };
  });
}

/** Where every line ends in a carriage return, one remark says it better than a mark on each. */
function takeLineEnds(lines: Line[]): string[] {
  const content = lines.filter(({ kind }) => kind !== "hunk" && kind !== "note");
  if (!content.length || !content.every(({ text }) => text.endsWith("\r"))) return [];
  for (const line of content) line.text = line.text.slice(0, -1);
  return ["CRLF"];
}

/** The library passes over lines that it does not know. An approver must see those too, so they go to `other`. */
function filesIn(raw: string[], patches: StructuredPatch[], other: string[]): DiffFile[] {
  let at = 0;
  const skipTo = (end: number) => {
    for (; at < end; at++) if (raw[at]) other.push(raw[at] ?? "");
  };
  const nextHunk = () => {
    let end = at;
    while (end < raw.length && !HUNK.test(raw[end] ?? "")) end++;
    return end;
  };
  const files = patches.map((patch) => {
    // Outside git's format, only the two lines with the names are a header.
    if (!patch.isGit) skipTo(nextHunk() - 2);
    const header = raw.slice(at, nextHunk());
    at += header.length;
    const lines = patch.hunks.flatMap((hunk) => {
      skipTo(nextHunk());
      const heading: Line = { kind: "hunk", text: raw[at] ?? "", old: hunk.oldStart };
      at += hunk.lines.length + 1;
      return [heading, ...contentLines(hunk)];
    });
    const [oldPath, newPath] = [patch.oldFileName, patch.newFileName].map((name) =>
      name === "/dev/null"
        ? undefined
        : name
            ?.replace(/^[ab]\//, "")
            .replaceAll("\t", "␉")
            .replaceAll("\n", "␊"),
    );
    return fileOf(newPath ?? oldPath ?? "/dev/null", lines, {
      oldPath: newPath && oldPath !== newPath ? oldPath : undefined,
      remarks: [...remarksOn(patch, header), ...takeLineEnds(lines)],
      binary: patch.isBinary ? { isDeleted: patch.isDelete === true } : undefined,
    });
  });
  skipTo(raw.length);
  return files;
}

function tryParsing(lines: string[]) {
  try {
    return parsePatch(`${lines.join("\n")}\n`).filter((patch) => patch.isGit ?? patch.hunks.length > 0);
  } catch {
    return undefined;
  }
}

/** Git drops a name's first folder, whatever that is. So only `a/` and `b/` can be left out of what is shown. */
const hasPlainNames = ({ oldFileName, newFileName }: StructuredPatch) =>
  [oldFileName, newFileName].every((name) => /^([ab]\/|\/dev\/null$)/.test(name ?? ""));

/** Whether these lines change exactly one file, and all their headers name the same one. */
function isOneGitFile(raw: string[], [patch, second]: StructuredPatch[]): boolean {
  const body = raw.findIndex((line) => HUNK.test(line));
  const header = body < 0 ? raw : raw.slice(0, body);
  if (!patch || second || !HEADER.test(header.join("\n"))) return false;
  const [named] = tryParsing(header.filter((line) => !/^(---|\+\+\+) /.test(line))) ?? [];
  const agrees = (side: "oldFileName" | "newFileName", isAbsent?: boolean) =>
    patch[side] === named?.[side] || (patch[side] === "/dev/null" && isAbsent === true);
  return agrees("oldFileName", patch.isCreate) && agrees("newFileName", patch.isDelete);
}

/** Whether each file's first hunk comes straight after the two lines with its names. */
function hasPlainHeaders(raw: string[], patches: StructuredPatch[]): boolean {
  const named = raw.filter(
    (line, at) => HUNK.test(line) && raw[at - 1]?.startsWith("+++ ") && raw[at - 2]?.startsWith("--- "),
  );
  return named.length === patches.length && !raw.includes("GIT binary patch");
}

/** Reads one of git's files, or what comes before the first. What is not well-formed is shown as it came. */
function readSection(all: string[], other: string[]): DiffFile[] {
  const isGit = all[0]?.startsWith("diff --git ") === true;
  const { raw, rest, contents } = isGit ? takeBinaryPatch(all) : { raw: all, rest: [] };
  const source = all.join("\n");
  const patches = tryParsing(raw);
  const isWellFormed =
    patches?.every(hasPlainNames) &&
    (isGit ? isOneGitFile(raw, patches) : hasPlainHeaders(raw, patches)) &&
    !(contents && (rest.some(Boolean) || patches[0]?.hunks.length));
  if (!patches || !isWellFormed) {
    const binary = all.includes("GIT binary patch") ? { isDeleted: false } : undefined;
    const lines = asNotes([...raw, ...rest]);
    return [fileOf(`A malformed part: ${all[0] ?? ""} …`, lines, { remarks: ["Malformed"], binary, source })];
  }
  return filesIn(raw, patches, other).map((file) => ({
    ...file,
    binary: contents ? { ...contents, isDeleted: file.remarks.includes("Deleted") } : file.binary,
    source: isGit ? source : file.lines.map(({ kind, text }) => kind + text).join("\n"),
  }));
}

/** Reads a unified diff. Each of its lines is shown in some form, or belongs to a file that is marked as binary. */
export function parseDiff(text: string): Diff {
  const sections: string[][] = [[]];
  const largeFiles: string[] = [];
  // Every line of a hunk has a sign, so neither of these prefixes can be a file's content.
  for (const line of linesOf(text.replace(BASE, ""))) {
    if (line.startsWith("diff --git ")) sections.push([line]);
    else if (line.startsWith(LARGE_FILE)) largeFiles.push(line.slice(LARGE_FILE.length));
    else sections.at(-1)?.push(line);
  }
  const other: string[] = [];
  const files = attachLargeFiles(
    sections.flatMap((section) => readSection(section, other)),
    largeFiles,
  );
  if (other.length) files.push(fileOf("Other text in the patch", asNotes(other)));
  return { base: BASE.exec(text)?.[1], files };
}
