/** Calls `seen` once the element is on screen in the front tab. Gives a function that cancels. */
export function whenInView(element: Element, seen: () => void): () => void {
  // A test's pretend DOM has no observer, and nothing in it is out of view.
  if (typeof IntersectionObserver === "undefined") {
    seen();
    return () => {};
  }
  let onScreen = false;
  const check = () => onScreen && document.visibilityState === "visible" && seen();
  const observer = new IntersectionObserver((entries) => {
    onScreen = entries.some((entry) => entry.isIntersecting);
    check();
    onScreen = entries[entries.length - 1]!.isIntersecting;
  });
  observer.observe(element);
  document.addEventListener("visibilitychange", check);
  return () => {
    observer.disconnect();
    document.removeEventListener("visibilitychange", check);
  };
}
