// Fills in the header and the table from the JSON that content.py makes.
// Text enters the page only as textContent or as a title, so none of it is read as markup.
// plots.js follows this file in the same script element, and uses its top-level names.
"use strict";

const PAGE_ROWS = 50;

// Positions in a row of the table.
const INDEX = 0;
const NAME = 1;
const STATUS = 2;
const SCORE = 3;
const FIRST_PARAM = 7;

const ASCENDING = 1;
const DESCENDING = -1;

const byId = (id) => document.getElementById(id);
const { header, plots, table } = JSON.parse(byId("data").textContent);

// Appends a new element to `parent`, and returns it.
function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

// A cell as short text. A missing value is blank.
function brief(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  return Math.abs(value) < 1e-3 ? value.toExponential(2) : String(Number(value.toPrecision(5)));
}

function showHeader() {
  document.title = `${header.name} - steadytune report`;
  byId("name").textContent = header.name;
  byId("facts").textContent = header.facts.join(" \u00b7 ");
  for (const [caption, value] of header.tiles) {
    const tile = add(byId("tiles"), "div", "", caption === "error" ? "error" : "");
    add(tile, "b", value);
    add(tile, "span", caption, "note");
  }
  byId("notice").textContent = header.notice;
  byId("notice").hidden = !header.notice;
  if (header.best) showBest();
}

function showBest() {
  const row = table.rows[header.best.row];
  byId("best").hidden = false;
  byId("goal").textContent = `${header.mode === "min" ? "Lowest" : "Highest"} ${header.metric}`;
  byId("score").textContent = header.best.score;
  const status = row[STATUS] === "TERMINATED" ? "" : `, ${row[STATUS]}`;
  byId("winner").textContent = row[NAME] + status;
  for (const [name, value] of header.best.config) {
    add(byId("config"), "dt", name);
    add(byId("config"), "dd", value);
  }
}

// Numbers come before text, and NaN and blanks come last, in either direction.
// JSON has no NaN or infinity, so those arrive as text.
function sortKey(value) {
  if (value === null || value === "nan") return { group: 2, value: 0 };
  if (value === "inf") return { group: 0, value: Infinity };
  if (value === "-inf") return { group: 0, value: -Infinity };
  return { group: typeof value === "number" ? 0 : 1, value };
}

const collator = new Intl.Collator("en", { numeric: true });

// Compares two texts or two numbers.
function compare(a, b) {
  if (typeof a === "string") return collator.compare(a, b);
  if (a === b) return 0;
  return a < b ? -1 : 1;
}

function sortedRows(column, direction) {
  const keyed = table.rows.map((row) => ({ ...sortKey(row[column]), row }));
  keyed.sort((a, b) => a.group - b.group || direction * compare(a.value, b.value));
  return keyed.map(({ row }) => row);
}

// As in "51-100 of 2,000". `first` counts from 0.
function describeRange(first, count, total) {
  if (count === 0) return "No trials";
  const format = (number) => number.toLocaleString("en");
  return `${format(first + 1)}\u2013${format(first + count)} of ${format(total)}`;
}

function showTable() {
  const titles = ["#", "trial", "status", header.metric, "results", "seconds", "attempts"];
  titles.push(...table.params, "reason");
  // A run with no metric has no column of scores.
  const columns = [...titles.keys()].filter((column) => titles[column] !== null);
  const align = (column) => ([NAME, STATUS, titles.length - 1].includes(column) ? "prose" : "");
  const best = header.best && table.rows[header.best.row];
  const heads = new Map();
  let sorted = []; // all rows, in the chosen order
  let shown = []; // those of them that match the filter
  let first = 0; // where in `shown` the page starts

  function draw() {
    byId("rows").replaceChildren();
    const page = shown.slice(first, first + PAGE_ROWS);
    for (const row of page) {
      const line = add(byId("rows"), "tr", "", row === best ? "best" : "");
      for (const column of columns) {
        const cell = add(line, "td", brief(row[column]), align(column));
        cell.title = row[column] ?? "";
        if (column === STATUS) cell.classList.add(row[STATUS]);
      }
    }
    byId("range").textContent = describeRange(first, page.length, shown.length);
    byId("previous").disabled = first === 0;
    byId("next").disabled = first + PAGE_ROWS >= shown.length;
  }

  function filter() {
    const wanted = byId("filter").value.trim().toLowerCase();
    const matches = (row) => row.some((value) => brief(value).toLowerCase().includes(wanted));
    shown = wanted ? sorted.filter(matches) : sorted;
    first = 0;
    draw();
  }

  function turnPage(pages) {
    first += pages * PAGE_ROWS;
    draw();
  }

  function sort(column, direction) {
    sorted = sortedRows(column, direction);
    for (const head of heads.values()) head.removeAttribute("aria-sort");
    heads
      .get(column)
      .setAttribute("aria-sort", direction === ASCENDING ? "ascending" : "descending");
    filter();
  }

  for (const column of columns) {
    const head = add(byId("titles"), "th", "", align(column));
    heads.set(column, head);
    const button = add(head, "button", titles[column]);
    button.onclick = () => {
      const isAscending = head.getAttribute("aria-sort") === "ascending";
      sort(column, isAscending ? DESCENDING : ASCENDING);
    };
  }
  byId("columns").textContent = table.note;
  byId("filter").oninput = filter;
  byId("previous").onclick = () => turnPage(-1);
  byId("next").onclick = () => turnPage(1);
  if (best) {
    sort(SCORE, header.mode === "min" ? ASCENDING : DESCENDING);
  } else {
    sort(INDEX, ASCENDING);
  }
}

showHeader();
showTable();
