// What the reader has chosen to see. It lives in the address, after the "#", so that a reload, a
// bookmark and the Back button all keep it.

import { el } from "./dom.js";

/**
 * @typedef {"page" | "run" | "compare" | "trial" | "filter" | "top" | "pick" | "metric" | "mode" |
 *   "x" | "scale" | "history" | "param" | "all" | "sort" | "order" | "at" | "exact"} Setting
 * @typedef {Partial<Record<Setting, string>>} Settings an empty text stands for the default
 */

/** @param {Setting} name */
export function setting(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name) ?? "";
}

/** @param {Settings} changes */
export function addressWith(changes) {
  const settings = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value) settings.set(name, value);
    else settings.delete(name);
  }
  return `#${settings}`;
}

/**
 * Changes the view without adding a step for the Back button.
 * @param {Settings} changes
 */
export function changeView(changes) {
  history.replaceState(null, "", addressWith(changes));
  dispatchEvent(new Event("hashchange"));
}

/** The indices of the picked trials, in the order of their picking. */
export function pickedKeys() {
  return [...new Set(setting("pick").split(",").filter(Boolean).map(Number))];
}

/** @param {number} key */
export function togglePick(key) {
  const keys = pickedKeys();
  const toggled = keys.includes(key) ? keys.filter((each) => each !== key) : [...keys, key];
  changeView({ pick: toggled.join(",") });
}

/**
 * A link to the view with these changes, whatever else has changed by the time it is followed.
 * @param {string} text
 * @param {Settings} changes
 */
export function linkTo(text, changes) {
  const link = el("a", { href: addressWith(changes) }, text);
  for (const event of ["pointerdown", "focus", "click"]) {
    link.addEventListener(event, () => link.setAttribute("href", addressWith(changes)));
  }
  return link;
}

/** @param {Row} row */
export function trialLink(row) {
  return linkTo(row.name, { trial: String(row.key) });
}

/**
 * A list that changes a setting.
 * @param {Setting} name
 * @param {Settings} more other changes that go with it
 */
export function chooser(name, more = {}) {
  const select = el("select", { name });
  select.onchange = () => changeView({ [name]: select.value, ...more });
  return select;
}
