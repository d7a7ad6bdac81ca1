// Rows that can be added to a form, and the menu that follows the rows of arms.

const DEFAULT_ARM = "#form [name='stop.default_arm']";

export function addRow(rows) {
  rows.append(document.getElementById(`${rows.id}-blank`).content.cloneNode(true));
  return rows.lastElementChild;
}

// The menu offers the arms as they are typed. The chosen arm stays, for the server to refuse if it is gone.
export function offerArms(menu, chosen = menu.value) {
  if (!menu.matches(DEFAULT_ARM)) return;
  const keys = [...menu.form.querySelectorAll("[name='arms.key']")].map(({ value }) => value.trim());
  if (chosen.startsWith("arm:")) keys.push(chosen.slice("arm:".length));
  const arms = [...new Set(keys)].filter(Boolean).map((key) => new Option(key, `arm:${key}`));
  menu.replaceChildren(...menu.querySelectorAll(":not([value^='arm:'])"), ...arms);
  menu.value = chosen;
}

document.addEventListener("input", ({ target }) => {
  const menu = document.querySelector(DEFAULT_ARM);
  if (menu && target.matches("[name='arms.key'], [data-add='arm-rows']")) offerArms(menu);
});
