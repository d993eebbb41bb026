import { api } from "../api/client";
import { loadImages } from "../diff/binary";
import type { Diff } from "../diff/model";
import { looksLikeDiff, parseDiff } from "../diff/parse";
import { digestOf } from "../lib/digest";
import { asImage } from "./Picture";
import { textRows, type Row } from "./rows";
import { hasInvisible } from "./Visible";

const LARGEST_SHOWN = 16 * 1024 * 1024;

/** What can be shown of an artifact. It has at most one of `diff`, `rows` and `image`. */
export interface Preview {
  size: number;
  isTooLarge?: boolean;
  diff?: Diff;
  rows?: Row[];
  image?: Blob;
  warnings: string[];
}

const open = (digest: string, signal?: AbortSignal) => api.open("/artifacts/{digest}", { path: { digest }, signal });

async function verified(response: Response, digest: string) {
  const content = new Uint8Array(await response.arrayBuffer());
  if (digestOf(content) !== digest) throw new Error("The downloaded bytes do not match their digest.");
  return content;
}

export const fetchArtifact = async (digest: string) => verified(await open(digest), digest);

export async function preview(digest: string, signal: AbortSignal): Promise<Preview> {
  const response = await open(digest, signal);
  const declared = Number(response.headers.get("Content-Length"));
  if (declared > LARGEST_SHOWN) {
    await response.body?.cancel();
    return { size: declared, isTooLarge: true, warnings: [] };
  }
  const content = await verified(response, digest);
  const size = content.length;
  // A proxy may have dropped the length.
  if (size > LARGEST_SHOWN) return { size, isTooLarge: true, warnings: [] };

  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(content);
  const diff = looksLikeDiff(text) ? parseDiff(text) : undefined;
  if (!diff && content.includes(0)) return { size, image: await asImage(content), warnings: [] };
  if (diff) await loadImages(diff.files);
  const warnings = [
    hasInvisible(text.replaceAll("\r\n", "\n")) && "This file has invisible characters, which are shown as U+ codes.",
    text.includes("\ufffd") && "Bytes that are not UTF-8 are shown as \ufffd.",
  ].filter((warning) => warning !== false);
  return { size, diff, rows: diff ? undefined : textRows(text), warnings };
}
