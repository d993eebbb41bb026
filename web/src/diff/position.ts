import type { Place } from "./search";

/** The file or the line that an element shows. */
const places = new WeakMap<Element, Place>();

/** A `ref` that notes what its element shows. */
export const showing = (place: Place) => (element: Element | null) => {
  if (element) places.set(element, place);
};

/** What is in the middle of the window, among the elements inside this one. */
export function placeInView(within: Element | null | undefined): Place | undefined {
  const box = within?.getBoundingClientRect();
  let element = box ? document.elementFromPoint(box.left + box.width * 0.75, innerHeight / 2) : null;
  while (element && !places.has(element)) element = element.parentElement;
  return element && within?.contains(element) ? places.get(element) : undefined;
}
