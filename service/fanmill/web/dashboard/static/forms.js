// A form is sent once, and shows why it was not taken where the person is looking.

import { forgetAll, noteSent, watch } from "./drafts.js";

// After this long a second click is meant: the first may have been cancelled.
const PATIENCE_MILLIS = 10_000;

const sending = new WeakSet();

export function watchForms(root) {
  for (const form of root.querySelectorAll("form[data-draft]")) watch(form);
  const refused = root.querySelector("form[data-refused]");
  if (refused) {
    // Back and reload then draw the form, in place of sending it again.
    history.replaceState(null, "", refused.dataset.refused);
    showRefusal(refused);
  }
}

// Goes to the first marked field or, if none can be seen, to the message.
function showRefusal(form) {
  const marked = [...form.querySelectorAll("[aria-invalid], .wrong")];
  marked.forEach(unfold);
  const shown = marked.find((one) => one.offsetParent) ?? form.querySelector("[role=alert]") ?? form;
  if (!shown.matches("input, select, textarea")) shown.tabIndex = -1;
  shown.scrollIntoView({ block: "center" });
  shown.focus({ preventScroll: true });
}

function unfold(element) {
  for (let part = element; part; part = part.parentElement) {
    if (part.matches("details")) part.open = true;
  }
}

// A browser that cannot show a control's fault, such as a date with no time, says nothing at all.
document.addEventListener("invalid", ({ target }) => unfold(target), { capture: true });

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (sending.has(form)) return event.preventDefault();
  sending.add(form);
  setTimeout(() => sending.delete(form), PATIENCE_MILLIS);
  if (form.id === "sign-out") forgetAll();
  else noteSent(form);
});

// A page that the browser kept whole may show an experiment as it no longer is.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
