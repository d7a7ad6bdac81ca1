// Forms lose nothing that was typed, and are sent once.
//
// What is typed into a form with `data-draft` is kept in the tab's session storage until it has
// been saved. When the form is next drawn, "restore" puts it back. "offer" does so only if the page
// was left by sending some form: otherwise it shows what is stored, and offers the edits.
// Controls with `data-fresh` are never kept, nor those in a part that is still `data-untouched`,
// which a colleague may change meanwhile. `data-when` shows a part in the states that it names.

const PREFIX = "fanmill:";
const SENT = `${PREFIX}sent`;
const DEFAULT_ARM = "#form [name='stop.default_arm']";
// After this long a second click is meant: the first may have been cancelled.
const PATIENCE_MILLIS = 10_000;

const drawn = new WeakMap();
const sending = new WeakSet();

const keyOf = (form) => PREFIX + form.getAttribute("action");
const draftOf = (form) => JSON.parse(sessionStorage.getItem(keyOf(form)));
const controlsOf = (form) => [...form.querySelectorAll("[name]:not([data-fresh])")];
const propertyOf = (control) => (["radio", "checkbox"].includes(control.type) ? "checked" : "value");

export function addRow(rows) {
  rows.append(document.getElementById(`${rows.id}-blank`).content.cloneNode(true));
  return rows.lastElementChild;
}

export function watchForms(root) {
  for (const form of root.querySelectorAll("form[data-draft]")) {
    const draft = draftOf(form);
    if (!form.dataset.refused) drawn.set(form, JSON.stringify(read(form)));
    if (form.dataset.refused) keep(form);
    else if (draft?.carried || (draft && form.dataset.draft === "restore")) restore(form);
    else if (draft) show(form, "offered");
  }
  const refused = root.querySelector("form[data-refused]");
  if (refused) {
    // Back and reload then draw the form, in place of sending it again.
    history.replaceState(null, "", refused.dataset.refused);
    const wrong = refused.querySelector("[aria-invalid]");
    (wrong ?? refused).scrollIntoView({ block: "center" });
    wrong?.focus();
  }
}

export function restore(form) {
  const { rows, values } = draftOf(form);
  for (const list of form.querySelectorAll("ol[id]")) {
    while (list.children.length > rows[list.id]) list.lastElementChild.remove();
    while (list.children.length < rows[list.id]) addRow(list);
  }
  for (const control of controlsOf(form)) {
    const value = values[control.name]?.shift();
    if (value === undefined) continue;
    touch(control);
    if (control.matches(DEFAULT_ARM)) offerArms(control, value);
    if (value === control[propertyOf(control)]) continue;
    control[propertyOf(control)] = value;
    control.closest("details")?.setAttribute("open", "");
  }
  keep(form, "restored");
}

export function discard(form) {
  carryDrafts();
  sessionStorage.removeItem(keyOf(form));
  location.reload();
}

// The menu offers the arms as they are typed. The chosen arm stays, for the server to refuse if it is gone.
function offerArms(menu, chosen = menu.value) {
  const keys = [...menu.form.querySelectorAll("[name='arms.key']")].map(({ value }) => value.trim());
  if (chosen.startsWith("arm:")) keys.push(chosen.slice("arm:".length));
  const arms = [...new Set(keys)].filter(Boolean).map((key) => new Option(key, `arm:${key}`));
  menu.replaceChildren(...menu.querySelectorAll(":not([value^='arm:'])"), ...arms);
  menu.value = chosen;
}

function touch(control) {
  control.closest("[data-untouched]")?.removeAttribute("data-untouched");
}

function read(form, controls = controlsOf(form)) {
  const values = {};
  for (const control of controls) {
    (values[control.name] ??= []).push(control[propertyOf(control)]);
  }
  const lists = [...form.querySelectorAll("ol[id]")];
  return { rows: Object.fromEntries(lists.map((ol) => [ol.id, ol.children.length])), values };
}

function keep(form, state = "edited", carried = false) {
  const edited = JSON.stringify(read(form)) !== drawn.get(form);
  const typed = read(form, controlsOf(form).filter((one) => !one.closest("[data-untouched]")));
  if (edited) sessionStorage.setItem(keyOf(form), JSON.stringify({ ...typed, carried }));
  else sessionStorage.removeItem(keyOf(form));
  show(form, edited ? state : "clean");
}

function show(form, state) {
  form.dataset.state = state;
  for (const part of form.querySelectorAll("[data-when]")) {
    part.hidden = !part.dataset.when.split(" ").includes(state);
  }
}

function carryDrafts() {
  for (const form of document.querySelectorAll("[data-state=edited], [data-state=restored]")) {
    keep(form, form.dataset.state, true);
  }
}

document.addEventListener("input", ({ target }) => {
  const { form } = target;
  touch(target);
  if (form?.dataset.draft) keep(form, form.dataset.state === "restored" ? "restored" : "edited");
});

document.addEventListener("input", ({ target }) => {
  const menu = document.querySelector(DEFAULT_ARM);
  if (menu && target.matches("[name='arms.key'], [data-add='arm-rows']")) offerArms(menu);
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (sending.has(form)) return event.preventDefault();
  sending.add(form);
  setTimeout(() => sending.delete(form), PATIENCE_MILLIS);
  if (form.id === "sign-out") {
    const ours = Object.keys(sessionStorage).filter((key) => key.startsWith(PREFIX));
    for (const key of ours) sessionStorage.removeItem(key);
  } else {
    carryDrafts();
    sessionStorage.setItem(SENT, keyOf(form));
  }
});

// A page that the browser kept whole may show an experiment as it no longer is.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

// Only a form that succeeded leads to an address with `done`.
if (new URLSearchParams(location.search).has("done")) {
  sessionStorage.removeItem(sessionStorage.getItem(SENT));
}
