import { fromBase64 } from "../lib/base64";
import { digestOf } from "../lib/digest";
import { asImage, LARGEST_IMAGE } from "../viewers/Picture";
import { fileOf, type Content, type DiffFile } from "./model";

const BASE_85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const IMAGE_NAME = /\.(png|jpe?g|gif|webp|avif|bmp|ico)$/i;
const MOST_IMAGES = 100;

/** A line's first letter is its length in bytes, with A as 1 and z as 52. Five digits then stand for four bytes. */
function fromBase85(line: string): Uint8Array<ArrayBuffer> {
  const length = BASE_85.indexOf(line.charAt(0)) - 9;
  const view = new DataView(new ArrayBuffer(Math.ceil(length / 4) * 4));
  for (let group = 0; group * 4 < length; group++) {
    let value = 0;
    for (const digit of line.slice(1 + group * 5, 6 + group * 5)) value = value * 85 + BASE_85.indexOf(digit);
    view.setUint32(group * 4, value);
  }
  return new Uint8Array(view.buffer, 0, length);
}

async function inflate(lines: string[], size: number) {
  const reader = new Blob(lines.map(fromBase85)).stream().pipeThrough(new DecompressionStream("deflate")).getReader();
  // Writing past the declared size throws, which bounds what a small patch can expand to.
  const content = new Uint8Array(size);
  let filled = 0;
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    content.set(chunk.value, filled);
    filled += chunk.value.length;
  }
  return content;
}

/**
 * Splits a file's lines into those before git's binary patch, and the rest after it. The patch has the new content and then the old, each either whole or as
 * a delta. A delta is of no use without the other side.
 */
export function takeBinaryPatch(lines: string[]): {
  raw: string[];
  rest: string[];
  contents?: { before?: Content; after?: Content };
} {
  const start = lines.indexOf("GIT binary patch");
  if (start < 0) return { raw: lines, rest: [] };
  let at = start + 1;
  const takeSide = (): Content | undefined => {
    const [, form, size] = /^(literal|delta) (\d+)$/.exec(lines[at] ?? "") ?? [];
    if (!form) return undefined;
    const first = ++at;
    while (/^[A-Za-z][!-~]+$/.test(lines[at] ?? "")) at++;
    const data = lines.slice(first, at);
    if (lines[at] === "") at++;
    return form === "literal" && Number(size) <= LARGEST_IMAGE ? () => inflate(data, Number(size)) : undefined;
  };
  const contents = { after: takeSide(), before: takeSide() };
  return { raw: lines.slice(0, start), rest: lines.slice(at), contents };
}

function decoded(encoded: string) {
  try {
    return fromBase64(encoded);
  } catch {
    return new Uint8Array();
  }
}

/** A runner's diff carries new files of Git LFS after the patch. Each belongs to the pointers that name its digest. */
export function attachLargeFiles(files: DiffFile[], encoded: string[]): DiffFile[] {
  const contents = new Map(encoded.map(decoded).map((content) => [`oid ${digestOf(content)}`, content]));
  const unnamed = new Set(contents.keys());
  const attached = files.map((file): DiffFile => {
    const pointer = file.lines.find(({ kind, text }) => kind === "added" && contents.has(text))?.text ?? "";
    const content = contents.get(pointer);
    if (!content) return file;
    unnamed.delete(pointer);
    const binary = { after: () => Promise.resolve(content), isDeleted: false };
    return { ...file, remarks: [...file.remarks, "Git LFS"], binary };
  });
  const strays = [...unnamed].map((oid) =>
    fileOf(`A large file with the ${oid}`, [], { binary: { isDeleted: false } }),
  );
  return [...attached, ...strays];
}

/** Decodes the images among the binary files. One that does not decode stays a file that cannot be shown. */
export async function loadImages(files: DiffFile[]) {
  const candidates = files.filter(({ binary, path }) => binary && IMAGE_NAME.test(path));
  const load = (content?: Content) => content?.().then(asImage, () => undefined);
  for (const file of candidates.slice(0, MOST_IMAGES))
    file.images = { before: await load(file.binary?.before), after: await load(file.binary?.after) };
}
