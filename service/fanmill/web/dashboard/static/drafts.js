// What is typed into a form with `data-draft` is kept in the tab's session storage until it is saved.
//
// Only the fields that were edited are kept, since a colleague may change the others meanwhile. A
// field is one control, or all those within a `data-field`. It includes its `was` control, by which
// the server tells whether a colleague has changed it too. Controls with `data-fresh` are never kept.
//
// When the form is next drawn, "restore" puts the edits back. "offer" does so only if the page was
// left by sending some form: otherwise it shows what is stored, and offers the edits.
// `data-when` shows a part of the form in the states that it names.

import { addRow, offerArms } from "./rows.js";

const PREFIX = "fanmill:";
const SENT = `${PREFIX}sent`;
const PERSON = `${PREFIX}person`;

// By form: its fields as the server drew them, less those that held edits already.
const drawn = new WeakMap();
const restored = new WeakSet();

const keyOf = (form) => PREFIX + form.getAttribute("action");
const propertyOf = (control) => (["radio", "checkbox"].includes(control.type) ? "checked" : "value");
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
const isEmpty = (fields) => Object.keys(fields).length === 0;
const only = (fields, test) => Object.fromEntries(Object.entries(fields).filter(([name, field]) => test(field, name)));
const differ = (field, other) => !same([field.rows, field.values], [other?.rows, other?.values]);

// `edits` are in the form, and `offered` are earlier ones that have not been put back.
const load = (key) => ({ edits: {}, offered: {}, ...JSON.parse(sessionStorage.getItem(key)) });

function store(key, draft) {
  if (isEmpty(draft.edits) && isEmpty(draft.offered)) sessionStorage.removeItem(key);
  else sessionStorage.setItem(key, JSON.stringify(draft));
}

export function watch(form) {
  const key = keyOf(form);
  const { edits, offered, carried, since } = load(key);
  const fields = read(form);
  if (form.dataset.refused) {
    // A form that comes back under another address has nothing stored behind it.
    const hasMoved = sessionStorage.getItem(SENT) !== key;
    drawn.set(form, hasMoved ? {} : only(fields, (_, name) => !(name in edits)));
    return keep(form);
  }
  drawn.set(form, fields);
  const news = (some) => only(some, (field, name) => name in fields && differ(field, fields[name]));
  const restores = carried || form.dataset.draft === "restore";
  store(key, { edits, since, offered: news(restores ? offered : { ...offered, ...edits }) });
  const back = restores ? news(edits) : {};
  const clashes = only(back, (field, name) => !same(field.was, fields[name].was));
  putBack(form, back);
  if ("merges" in form.dataset && !isEmpty(clashes)) askToMerge(form, since);
}

export function restore(form) {
  const draft = load(keyOf(form));
  store(keyOf(form), { ...draft, offered: {} });
  putBack(form, draft.offered);
}

// `which` is "edits" or "offered".
export function discard(form, which) {
  carry();
  store(keyOf(form), { ...load(keyOf(form)), [which]: {} });
  location.reload();
}

export function noteSent(form) {
  carry();
  sessionStorage.setItem(SENT, keyOf(form));
}

export function forgetAll() {
  const ours = Object.keys(sessionStorage).filter((key) => key.startsWith(PREFIX));
  for (const key of ours) sessionStorage.removeItem(key);
}

function fieldOf(element) {
  const field = element.closest("ol[data-field]") ?? element.closest("[data-field]");
  return field?.dataset.field ?? element.name;
}

const controlsOf = (form) => form.querySelectorAll("[name]:not([data-fresh])");
// A list of ticks may have grown since it was kept, so each box goes by its value.
const nameOf = (control) => (control.type === "checkbox" ? `${control.name}=${control.value}` : control.name);
const sideOf = (control) => (control.name.startsWith("was.") ? "was" : "values");

function read(form) {
  const fields = {};
  const field = (element) => (fields[fieldOf(element)] ??= { values: {}, was: {} });
  for (const list of form.querySelectorAll("ol[data-field]")) field(list).rows = list.children.length;
  for (const control of controlsOf(form)) {
    (field(control)[sideOf(control)][nameOf(control)] ??= []).push(control[propertyOf(control)]);
  }
  return fields;
}

function putBack(form, edits) {
  const left = structuredClone(edits);
  for (const list of form.querySelectorAll("ol[data-field]")) {
    const rows = edits[fieldOf(list)]?.rows ?? list.children.length;
    while (list.children.length > rows) list.lastElementChild.remove();
    while (list.children.length < rows) addRow(list);
  }
  for (const control of controlsOf(form)) {
    const value = left[fieldOf(control)]?.[sideOf(control)][nameOf(control)]?.shift();
    offerArms(control, value);
    if (value === undefined || value === control[propertyOf(control)]) continue;
    control[propertyOf(control)] = value;
    control.closest("details")?.setAttribute("open", "");
  }
  if (!isEmpty(edits)) restored.add(form);
  keep(form);
}

// The server never saves a form that has seen no version. It answers with both people's edits.
function askToMerge(form, since) {
  form.elements.seen.value = "";
  form.elements.since.value = since;
  noteSent(form);
  form.submit();
}

function keep(form, carried = false) {
  const { offered, since = form.elements.since?.value } = load(keyOf(form));
  const edits = only(read(form), (field, name) => differ(field, drawn.get(form)[name]));
  store(keyOf(form), { edits, offered, carried, since });
  const states = {
    edited: !isEmpty(edits),
    restored: !isEmpty(edits) && restored.has(form),
    offered: !isEmpty(offered),
  };
  for (const part of form.querySelectorAll("[data-when]")) part.hidden = !states[part.dataset.when];
}

// The page is about to be drawn again, and its forms are to stay as they are.
function carry() {
  for (const form of document.forms) if (drawn.has(form)) keep(form, true);
}

document.addEventListener("input", ({ target: { form } }) => drawn.has(form) && keep(form));

// Edits outlast a session, but only for the person who made them.
const { person } = document.body.dataset;
if (person !== undefined && person !== sessionStorage.getItem(PERSON)) {
  forgetAll();
  sessionStorage.setItem(PERSON, person);
}

// Only a form that succeeded leads to an address with `done`.
const sent = sessionStorage.getItem(SENT);
if (sent && new URLSearchParams(location.search).has("done")) {
  const { edits, offered } = load(sent);
  store(sent, { edits: {}, offered: only(offered, (_, name) => !(name in edits)) });
  sessionStorage.removeItem(SENT);
}
