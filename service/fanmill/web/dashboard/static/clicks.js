// The second click of a double click does nothing.
//
// By then another control may lie under the pointer: Resume in the place of Pause, a dialog's
// button, or the next row's Remove. This script is not deferred, so that it is listening before any
// of a new page can be clicked.

{
  const LAST_CLICK = "fanmill-click";
  const DOUBLE_CLICK_MILLIS = 500;
  const DOUBLE_CLICK_PIXELS = 4;

  // Some browsers do not count taps, or start counting again on a new page.
  const followsClickOnAnother = (button, { screenX: x, screenY: y }) => {
    const last = JSON.parse(sessionStorage.getItem(LAST_CLICK));
    const click = { x, y, at: Date.now(), label: button.textContent };
    const follows =
      last !== null &&
      last.label !== click.label &&
      Math.abs(click.at - last.at) < DOUBLE_CLICK_MILLIS &&
      Math.hypot(x - last.x, y - last.y) < DOUBLE_CLICK_PIXELS;
    if (!follows) sessionStorage.setItem(LAST_CLICK, JSON.stringify(click));
    return follows;
  };

  const ignoreSecondClick = (event) => {
    // `detail` counts the clicks in a row. It is 0 for the keyboard.
    const button = event.detail === 1 && event.target.closest("a, button, summary");
    if (event.detail > 1 || (button && followsClickOnAnother(button, event))) {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
  };

  addEventListener("click", ignoreSecondClick, { capture: true });
}
