// When a visitor has seen an arm's place.

import { Failure, type Warn } from "./failure.js";

// No event says that an element has become visible, or that a wrapper has other children.
const LOOK_EVERY_MS = 200;

const isWrapper = (element: Element) => getComputedStyle(element).display === "contents";

/** The element, or what stands for it if it is `display: contents` and so has no box of its own. */
export function boxesOf(element: Element): Element[] {
  return isWrapper(element) ? [...element.children].flatMap(boxesOf) : [element];
}

export const isVisible = (box: Element) =>
  box.getClientRects().length > 0 && getComputedStyle(box).visibility === "visible";

/** The boxes to watch. For a wrapper with only text or nothing in it, they are the nearest ones. */
function placeOf(element: Element, warn: Warn): Element[] {
  const boxes = boxesOf(element);
  const near = element.nextElementSibling ?? element.parentElement;
  if (!near || !isWrapper(element) || boxes.some((box) => box.getClientRects().length))
    return boxes;
  const detail = "a `display: contents` wrapper shows no element, so its neighbour is watched";
  warn("an arm's place has no box", new Failure("no_box", detail), Infinity);
  return near.getClientRects().length ? [near] : boxesOf(element.parentElement!);
}

/** Calls `seen` once the element is visible on screen in the front tab. Gives a way to cancel. */
export function whenInView(element: Element, seen: () => void, warn: Warn): () => void {
  // A test's pretend DOM has no observer, and nothing in it is out of view.
  if (typeof IntersectionObserver === "undefined") {
    seen();
    return () => {};
  }
  const onScreen = new Set<Element>();
  const check = () => {
    if (document.visibilityState !== "visible" || ![...onScreen].some(isVisible)) return;
    cancel();
    seen();
  };
  const observer = new IntersectionObserver((entries) => {
    // A box that has come and gone since the last call was on screen too.
    for (const { target, isIntersecting } of entries) if (isIntersecting) onScreen.add(target);
    check();
    for (const { target, isIntersecting } of entries) {
      onScreen[isIntersecting ? "add" : "delete"](target);
    }
  });
  const look = () => {
    for (const box of placeOf(element, warn)) observer.observe(box);
    check();
  };
  const timer = setInterval(look, LOOK_EVERY_MS);
  const cancel = () => {
    observer.disconnect();
    clearInterval(timer);
  };
  look();
  return cancel;
}
