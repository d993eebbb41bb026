import { messageOf } from "../lib/format";

/** Reads objects that follow one another, each on a line or each spread over several. */
export function readObjects(what: string, text: string): unknown[] {
  if (text.includes("\0")) throw new Error(`${what} is not UTF-8 text. It may have been saved as UTF-16.`);
  try {
    return text.split(/(?<=\})\s*\n(?=\{)/).map((part) => JSON.parse(part) as unknown);
  } catch (error) {
    throw new Error(`${what} is not JSON: ${messageOf(error)}`, { cause: error });
  }
}
