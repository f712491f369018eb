// Builds and updates elements. Text enters the page only as text nodes and attributes' values,
// so none of it is ever read as markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * Leaves an unchanged text alone, so that a reader's selection in it survives.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Sets the text of an element that is to take no room while it has none.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function showText(element, text) {
  setText(element, text);
  element.hidden = !text;
}

/** @type {WeakMap<HTMLElement, string>} */
const filledFrom = new WeakMap();

/**
 * Rebuilds an element's children, unless they were built from the same data.
 * @param {HTMLElement} element
 * @param {unknown} data
 * @param {() => (Node | string)[]} build
 */
export function fill(element, data, build) {
  const stamp = JSON.stringify(data);
  if (filledFrom.get(element) === stamp) return;
  filledFrom.set(element, stamp);
  element.replaceChildren(...build());
}

/**
 * @param {HTMLElement} list a `dl`
 * @param {Pairs} pairs
 */
export function fillPairs(list, pairs) {
  fill(list, pairs, () =>
    pairs.flatMap(([name, text]) => [el("dt", {}, name), el("dd", {}, text)]),
  );
}

/**
 * @param {(Node | string)[]} titles
 * @param {(Node | string)[][]} rows
 */
export function plainTable(titles, rows) {
  const head = el("tr", {}, ...titles.map((title) => el("th", {}, title)));
  const lines = rows.map((row) => el("tr", {}, ...row.map((cell) => el("td", {}, cell))));
  return el("table", { class: "plain" }, el("thead", {}, head), el("tbody", {}, ...lines));
}

/**
 * @param {string} id
 * @param {string} title
 * @param {Node[]} children
 */
export function section(id, title, ...children) {
  return el("section", { id }, el("h2", {}, title), ...children);
}

/**
 * @param {string} text
 * @param {() => void} onClick
 */
export function button(text, onClick) {
  const element = el("button", { type: "button" }, text);
  element.onclick = onClick;
  return element;
}

/**
 * @param {string} caption
 * @param {HTMLElement} control
 */
export function labelled(caption, control) {
  return el("label", {}, el("span", { class: "note" }, caption), control);
}

/**
 * @param {HTMLSelectElement} select
 * @param {Pairs} options each as its value and its text
 * @param {string} chosen
 */
export function fillOptions(select, options, chosen) {
  fill(select, options, () => options.map(([value, text]) => el("option", { value }, text)));
  if (select.value !== chosen) select.value = chosen;
}

/**
 * Sets what a field holds, unless somebody is typing in it.
 * @param {HTMLInputElement} input
 * @param {string} value
 */
export function setValue(input, value) {
  if (document.activeElement !== input) input.value = value;
}
