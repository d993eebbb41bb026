import { diffArrays } from "diff";
import { fileOf, type Diff, type DiffFile, type Line } from "./model";

/** A line of a file as one round leaves it. Without a number, it stands for lines that neither diff shows. */
interface Known {
  text: string;
  number?: number;
}

const CONTEXT = 3;
/** The comparison takes time by the square of this. */
const MOST_EDITS = 2000;

/** The lines that a file's diff adds, by the number of the old line that they come before. */
function additionsOf(file?: DiffFile): Map<number, string[]> {
  const additions = new Map<number, string[]>();
  let next = 1;
  for (const { kind, old, text } of file?.lines ?? []) {
    if (old !== undefined) next = kind === "hunk" ? old : old + 1;
    if (kind !== "added") continue;
    if (!additions.has(next)) additions.set(next, []);
    additions.get(next)?.push(text);
  }
  return additions;
}

/** Both diffs apply to one commit, so together they show all of it that either touches. This applies each to that. */
function versionsOf(files: (DiffFile | undefined)[]): Known[][] {
  const content = files
    .flatMap((file) => file?.lines ?? [])
    .filter(({ kind }) => kind === "context" || kind === "removed");
  const base = new Map(content.map(({ old = 0, text }) => [old, text]));
  const additions = files.map(additionsOf);
  const places = [...new Set([...base.keys(), ...additions.flatMap((own) => [...own.keys()])])].sort((a, b) => a - b);
  return files.map((file, index) => {
    const removed = new Set(file?.lines.filter(({ kind }) => kind === "removed").map(({ old }) => old));
    const version: Known[] = [];
    let shift = 0;
    for (const place of places) {
      // No line has a line feed, so this is equal only to the same gap.
      if (!base.has(place - 1)) version.push({ text: `\n${place}` });
      for (const text of additions[index]?.get(place) ?? []) version.push({ text, number: place + shift++ });
      const text = base.get(place);
      if (removed.has(place)) shift--;
      else if (text !== undefined) version.push({ text, number: place + shift });
    }
    return version;
  });
}

/** Keeps the changes and the lines near them, with a header before each stretch. */
function inHunks(lines: (Line | undefined)[]): Line[] {
  const isKept = lines.map(() => false);
  lines.forEach((line, at) => {
    if (!line || line.kind === "context") return;
    for (const step of [-1, 1])
      for (let away = 0; away <= CONTEXT && lines[at + away * step]; away++) isKept[at + away * step] = true;
  });
  return lines.flatMap((line, at): Line[] =>
    !line || !isKept[at] ? [] : isKept[at - 1] ? [line] : [{ kind: "hunk", text: "@@" }, line],
  );
}

function compareLines(earlier?: DiffFile, later?: DiffFile): Line[] | undefined {
  const [before = [], after = []] = versionsOf([earlier, later]);
  const texts = (version: Known[]) => version.map(({ text }) => text);
  const changes = diffArrays(texts(before), texts(after), { maxEditLength: MOST_EDITS });
  let inBefore = 0;
  let inAfter = 0;
  const lines = changes?.flatMap(({ added, removed, value }) =>
    value.map((text): Line | undefined => {
      const old = added ? undefined : before[inBefore++]?.number;
      const number = removed ? undefined : after[inAfter++]?.number;
      if (old === undefined && number === undefined) return undefined;
      return { kind: added ? "added" : removed ? "removed" : "context", text, old, new: number };
    }),
  );
  return lines && inHunks(lines);
}

/** A diff's files by their paths at the base. One that turns into a link is there twice, as deleted and as new. */
function byOrigin({ files }: Diff): Map<string, DiffFile[]> {
  const grouped = new Map<string, DiffFile[]>();
  for (const file of files) {
    const origin = file.remarks.includes("Renamed") ? (file.oldPath ?? file.path) : file.path;
    grouped.set(origin, [...(grouped.get(origin) ?? []), file]);
  }
  return grouped;
}

const isText = ([file, second]: DiffFile[]) => !second && !file?.binary && !file?.remarks.includes("Malformed");

/** What differs besides the lines, such as a mode or the line ends. */
function changedRemarks(was: DiffFile[], is: DiffFile[]): string[] {
  const [before = [], after = []] = [was, is].map((files) => files.flatMap(({ remarks }) => remarks));
  const lost = is.length ? before.filter((remark) => !after.includes(remark)) : [];
  return [...after.filter((remark) => !before.includes(remark)), ...lost.map((remark) => `No longer: ${remark}`)];
}

/** What a later round's diff does differently from an earlier one's, as a diff. */
export function between(earlier: Diff, later: Diff): DiffFile[] {
  const before = byOrigin(earlier);
  const after = byOrigin(later);
  const sourceOf = (files: DiffFile[]) => files.map(({ source }) => source).join("\n");
  return [...new Set([...after.keys(), ...before.keys()])].flatMap((origin) => {
    const was = before.get(origin) ?? [];
    const is = after.get(origin) ?? [];
    if (sourceOf(was) === sourceOf(is)) return [];
    const lines = earlier.base === later.base && isText(was) && isText(is) ? compareLines(was[0], is[0]) : undefined;
    const path = is[0]?.path ?? origin;
    const remarks = [
      !was.length ? "Not in the last round" : is.length ? "Changed again" : "No longer changed",
      ...changedRemarks(was, is),
      ...(lines ? [] : ["Not compared by line"]),
    ];
    return fileOf(path, lines ?? [], { oldPath: was[0]?.path === path ? undefined : was[0]?.path, remarks });
  });
}
