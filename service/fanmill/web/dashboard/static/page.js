// What every page shares: live updates, the dialog, the menu and copying.

import { discard, restore } from "./drafts.js";
import { watchForms } from "./forms.js";
import { addRow } from "./rows.js";

const dialog = document.querySelector("#dialog");
const offline = document.querySelector("#offline");

// An update leaves alone what the reader has typed or opened, and what the charts have drawn.
Object.assign(Idiomorph.defaults.callbacks, {
  beforeNodeMorphed: (old) => !old.hasAttribute?.("data-keep"),
  beforeAttributeUpdated: (name) => name !== "open",
});

document.addEventListener("htmx:beforeRequest", (event) => {
  if (event.target.id === "live" && document.hidden) event.preventDefault();
});

document.addEventListener("htmx:afterRequest", ({ target, detail }) => {
  const status = detail.xhr.status;
  if (status >= 400 && status < 500) {
    // The whole page says why: the experiment is gone, or the session is.
    if (target.id === "live") location.reload();
    else if (target.href) location.assign(target.href);
  } else if (status) {
    offline.hidden = detail.successful;
  }
});
for (const failure of ["htmx:sendError", "htmx:timeout"]) {
  document.addEventListener(failure, () => (offline.hidden = false));
}

document.addEventListener("htmx:afterSwap", ({ target }) => {
  if (target === dialog) {
    watchForms(dialog);
    dialog.showModal();
  }
  showLocalTimes();
});

const joinOf = (row) => row.querySelector(".join select");

const clicks = {
  "dialog [data-close]": (_, event) => {
    event.preventDefault();
    dialog.close();
  },
  "[data-copy]": copy,
  "[data-restore]": ({ form }) => restore(form),
  "[data-discard]": ({ form, dataset }) => discard(form, dataset.discard || "edits"),
  "[data-add]": ({ dataset }) => {
    const row = addRow(document.getElementById(dataset.add));
    if (dataset.join) joinOf(row).value = dataset.join;
    row.querySelector("input, textarea").focus();
  },
  "[data-remove]": (button) => {
    const add = document.querySelector(`[data-add="${button.closest("ol").id}"]`);
    const row = button.closest("li");
    // The rest of an audience's group must not become a part of the group before it.
    if (joinOf(row)?.value === "or" && row.nextElementSibling) joinOf(row.nextElementSibling).value = "or";
    row.remove();
    add.focus();
    add.dispatchEvent(new Event("input", { bubbles: true }));
  },
};

document.addEventListener("click", (event) => {
  if (!event.target.closest(".menu summary")) closeMenu();
  for (const [selector, handle] of Object.entries(clicks)) {
    const found = event.target.closest(selector);
    if (found) handle(found, event);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeMenu();
  // A stray Enter must not send a long form that is half filled in. Nor may the Enter that opened
  // a dialog, if it is held or pressed twice, go on to answer it.
  const isStray = event.target.matches("#form input, #question-form input, dialog [type=radio]");
  const isHeld = event.repeat && !event.target.matches("textarea");
  if (event.key === "Enter" && (isStray || isHeld)) event.preventDefault();
});

// In a form that also names the arms, an override is offered them as they are typed.
document.addEventListener("focusin", ({ target }) => {
  if (!target.matches("#form [list=arm-keys]")) return;
  const arms = [...target.form.querySelectorAll("[name='arms.key']")];
  target.list.replaceChildren(...arms.map(({ value }) => new Option("", value.trim())));
});

function closeMenu() {
  const menu = document.querySelector(".menu[open]");
  if (menu?.contains(document.activeElement)) menu.querySelector("summary").focus();
  menu?.removeAttribute("open");
}

async function copy(button) {
  const code = button.closest("figure").querySelector("code");
  const label = button.querySelector("span");
  try {
    await navigator.clipboard.writeText(code.textContent);
    label.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from pages that are not on HTTPS or localhost.
    getSelection().selectAllChildren(code);
    label.textContent = "Selected: copy it now";
  }
  setTimeout(() => (label.textContent = "Copy"), 2500);
}

function showLocalTimes() {
  const style = { dateStyle: "medium", timeStyle: "medium" };
  for (const time of document.querySelectorAll("time.local")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, style);
  }
}

showLocalTimes();
for (const zone of document.querySelectorAll("form:not([data-refused]) [name=zone]")) {
  zone.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
}
watchForms(document);

// What is shown once must not come back with a reload, or travel with a copied link.
const address = new URL(location);
if (address.searchParams.has("done") || document.querySelector("[data-once]")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}
