// The table of trials. Its lines are updated in place, so that no click is lost to an update.

import { button, el, fill, labelled, section, setText, setValue } from "./dom.js";
import { numberIn } from "./filter.js";
import { brief, exact, grouped } from "./format.js";
import { firstOrAll, showAllButton } from "./parameters.js";
import { lookOf } from "./scene.js";
import { changeView, setting, togglePick, trialLink } from "./view.js";

const PAGE_ROWS = 50;
const MAX_PARAM_COLUMNS = 40;
const MAX_METRIC_COLUMNS = 6; // beside those that the run goes by
const LONG_CELL = 30; // Text of more characters wraps.

const collator = new Intl.Collator("en", { numeric: true });

/**
 * Numbers come before text, and NaN and blanks come last, in either direction.
 * @param {Row[]} rows
 * @param {Column} column
 * @param {number} direction 1 or -1
 */
function sortedBy(rows, column, direction) {
  const keyed = rows.map((row) => {
    const cell = column.of(row) ?? "nan";
    const number = numberIn(cell);
    const textGroup = cell === "nan" ? 2 : 1;
    return { row, cell, number, group: Number.isNaN(number) ? textGroup : 0 };
  });
  keyed.sort((a, b) => {
    if (a.group !== b.group) return a.group - b.group;
    const order = a.group ? collator.compare(String(a.cell), String(b.cell)) : a.number - b.number;
    return direction * (order || 0);
  });
  return keyed.map(({ row }) => row);
}

/** @param {Scene} scene */
function shownColumns({ columns, run }) {
  const idsBelow = (/** @type {string} */ prefix) =>
    columns.map((column) => column.id).filter((id) => id.startsWith(prefix));
  const kept = new Set([
    ...firstOrAll(idsBelow("config/"), MAX_PARAM_COLUMNS),
    ...firstOrAll(idsBelow("last/"), run.header.needed.length + MAX_METRIC_COLUMNS),
  ]);
  return columns.filter(({ id }) => kept.has(id) || !/^(config|last)\//.test(id));
}

/**
 * The column to sort by, and whether upwards. By default, the best come first.
 * @param {Scene} scene
 */
function sortOrder({ columns, metric, mode }) {
  const chosen = columns.find((column) => column.id === setting("sort"));
  if (chosen) return { column: chosen, isUp: setting("order") !== "down" };
  const score = mode && columns.find((column) => column.id === `last/${metric}`);
  return score ? { column: score, isUp: mode === "min" } : { column: columns[0], isUp: true };
}

/**
 * @param {Column} column
 * @param {{ column: Column, isUp: boolean }} order
 */
function titleCell(column, order) {
  const isSorted = column === order.column;
  const sort = () =>
    changeView({ sort: column.id, order: isSorted && order.isUp ? "down" : "", at: "" });
  const cell = el("th", { class: column.isProse ? "prose" : "", "data-column": column.id });
  if (isSorted) cell.setAttribute("aria-sort", order.isUp ? "ascending" : "descending");
  // A long nested name breaks at its slashes.
  const title = button("", sort);
  title.append(...column.title.split(/(?<=\/)/).flatMap((part) => [el("wbr"), part]));
  cell.append(title);
  return cell;
}

/**
 * @param {Row} row
 * @param {Column[]} columns
 */
function lineCells(row, columns) {
  const box = el("input", { type: "checkbox", "aria-label": `Pick ${row.name}` });
  box.onchange = () => togglePick(row.key);
  const cells = columns.map(({ id }) =>
    el("td", { "data-column": id }, id === "trial" ? trialLink(row) : ""),
  );
  return [el("td", { class: "pick" }, box), ...cells];
}

/**
 * @param {HTMLTableRowElement} line
 * @param {Scene} scene
 * @param {Row} row
 * @param {Column[]} columns
 */
function updateLine(line, scene, row, columns) {
  const spell = setting("exact") ? exact : brief;
  const box = /** @type {HTMLInputElement} */ (line.querySelector("input"));
  box.checked = scene.picked.includes(row);
  box.style.accentColor = `var(${lookOf(scene, row).color})`;
  line.className = row === scene.best ? "best" : "";
  for (const [place, column] of columns.entries()) {
    const cell = line.cells[place + 1];
    const text = spell(column.of(row));
    if (column.id !== "trial") setText(cell, text);
    cell.title = exact(column.of(row));
    cell.className = column.id === "status" ? row.status : "";
    cell.classList.toggle("prose", Boolean(column.isProse));
    cell.classList.toggle("long", text.length > LONG_CELL);
  }
}

/** The controls that turn pages, and a function that updates them and gives the page's rows. */
function pager() {
  let page = 1;
  let pages = 1;
  const turnTo = (/** @type {number} */ wanted) =>
    changeView({ at: wanted > 1 ? String(wanted) : "" });
  const back = [button("First", () => turnTo(1)), button("Previous", () => turnTo(page - 1))];
  const forth = [button("Next", () => turnTo(page + 1)), button("Last", () => turnTo(pages))];
  const number = el("input", { id: "page", type: "number", min: "1", "aria-label": "Page" });
  number.oninput = () => turnTo(Number(number.value));
  const total = el("span", { class: "note" });
  const range = el("span", { id: "range", class: "note" });
  const controls = el("span", { class: "pager" }, ...back, number, total, ...forth);

  /** @param {Row[]} rows */
  function pageOf(rows) {
    pages = Math.max(Math.ceil(rows.length / PAGE_ROWS), 1);
    page = Math.min(Math.max(Math.floor(Number(setting("at"))) || 1, 1), pages);
    const first = (page - 1) * PAGE_ROWS;
    const shown = rows.slice(first, first + PAGE_ROWS);
    const span = `${grouped(first + 1)}–${grouped(first + shown.length)} of ${grouped(rows.length)}`;
    setText(range, shown.length ? span : "No trials");
    setText(total, `of ${grouped(pages)}`);
    setValue(number, String(page));
    controls.hidden = pages === 1;
    for (const each of back) each.disabled = page === 1;
    for (const each of forth) each.disabled = page === pages;
    return shown;
  }
  return { range, controls, pageOf };
}

/** @returns {Panel} */
export function tablePanel() {
  const { range, controls, pageOf } = pager();
  const exactBox = el("input", { type: "checkbox", name: "exact" });
  exactBox.onchange = () => changeView({ exact: exactBox.checked ? "1" : "" });
  const more = showAllButton();
  more.textContent = "Show all columns";
  const titles = el("tr");
  const body = el("tbody", { id: "rows" });
  const element = section(
    "trials",
    "Trials",
    el("div", { class: "bar" }, range, labelled("Every digit", exactBox), more, controls),
    el("div", { class: "scroll" }, el("table", {}, el("thead", {}, titles), body)),
  );
  return {
    element,
    draw(scene) {
      const columns = shownColumns(scene);
      const ids = columns.map((column) => column.id);
      const order = sortOrder(scene);
      const rows = pageOf(sortedBy(scene.rows, order.column, order.isUp ? 1 : -1));
      exactBox.checked = Boolean(setting("exact"));
      more.hidden = columns.length === scene.columns.length;
      fill(titles, [ids, order.column.id, order.isUp], () => [
        el("th", { "aria-label": "Picked" }),
        ...columns.map((column) => titleCell(column, order)),
      ]);
      while (body.rows.length > rows.length) body.deleteRow(-1);
      for (const [place, row] of rows.entries()) {
        const line = body.rows[place] ?? body.insertRow();
        fill(line, [row.key, ids], () => lineCells(row, columns));
        updateLine(line, scene, row, columns);
      }
    },
  };
}
