import type { Review } from "./comments";
import type { Layout } from "./rows";
import type { Place } from "./search";

/** How a diff is being looked at. Every file and block gets it. */
export interface View {
  digest: string;
  layout: Layout;
  /** A small diff is all in the page, and so is open to the browser's own search. */
  isSmall: boolean;
  pattern?: RegExp;
  /** Where the reader last asked to go. */
  target?: Place;
  review?: Review;
  /** Why a reviewer should look at a file first, by its path. */
  flags?: Map<string, string>;
}

export const ROW_PX = 20;
