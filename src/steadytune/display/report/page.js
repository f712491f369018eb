// The header and the table. Text enters the page only as textContent.
"use strict";

const PAGE_ROWS = 50;
const [NAME, STATUS, SCORE, FIRST_PARAM] = [1, 2, 3, 7];
const byId = (id) => document.getElementById(id);
const { header, plots, table } = JSON.parse(byId("data").textContent);

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function brief(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  return Math.abs(value) < 1e-3 ? value.toExponential(2) : String(Number(value.toPrecision(5)));
}

function showHeader() {
  document.title = `${header.name} - steadytune report`;
  byId("name").textContent = header.name;
  byId("facts").textContent = header.facts.join(" \u00b7 ");
  for (const [label, value] of header.tiles) {
    const tile = add(byId("tiles"), "div", "", label === "error" ? "error" : "");
    add(tile, "b", value);
    add(tile, "span", label, "note");
  }
  byId("notice").textContent = header.notice;
  byId("notice").hidden = !header.notice;
  if (!header.best) return;
  const row = table.rows[header.best.row];
  byId("best").hidden = false;
  byId("goal").textContent = `${header.mode === "min" ? "Lowest" : "Highest"} ${header.metric}`;
  byId("score").textContent = header.best.score;
  byId("winner").textContent = row[NAME] + (row[STATUS] === "TERMINATED" ? "" : `, ${row[STATUS]}`);
  for (const [name, value] of header.best.config) {
    add(byId("config"), "dt", name);
    add(byId("config"), "dd", value);
  }
}

// Numbers come before text, and NaN and blanks come last, in either direction.
function sortKey(value) {
  if (value === null || value === "nan") return [2, 0];
  if (value === "inf" || value === "-inf") return [0, value === "inf" ? Infinity : -Infinity];
  return [typeof value === "number" ? 0 : 1, value];
}

function showTable() {
  const titles = ["#", "trial", "status", header.metric, "results", "seconds", "attempts"];
  titles.push(...table.params, "reason");
  const columns = [...titles.keys()].filter((column) => titles[column] !== null);
  const align = (column) => ([NAME, STATUS, titles.length - 1].includes(column) ? "prose" : "");
  const collator = new Intl.Collator("en", { numeric: true });
  const best = header.best && table.rows[header.best.row];
  const heads = new Map();
  let [sorted, shown, first] = [[], [], 0];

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
    const [from, to, all] = [first + 1, first + page.length, shown.length].map((count) =>
      count.toLocaleString("en"));
    byId("range").textContent = page.length ? `${from}\u2013${to} of ${all}` : "No trials";
    byId("previous").disabled = first === 0;
    byId("next").disabled = first + PAGE_ROWS >= shown.length;
  }

  function filter() {
    const wanted = byId("filter").value.trim().toLowerCase();
    const matches = (row) => row.some((value) => brief(value).toLowerCase().includes(wanted));
    [shown, first] = [wanted ? sorted.filter(matches) : sorted, 0];
    draw();
  }

  function sort(column, sign) {
    const order = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b));
    sorted = table.rows
      .map((row) => [...sortKey(row[column]), row])
      .sort((a, b) => a[0] - b[0] || sign * order(a[1], b[1]))
      .map((keyed) => keyed[2]);
    for (const head of heads.values()) head.removeAttribute("aria-sort");
    heads.get(column).setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    filter();
  }

  for (const column of columns) {
    const head = add(byId("titles"), "th", "", align(column));
    heads.set(column, head);
    add(head, "button", titles[column]).onclick = () =>
      sort(column, head.getAttribute("aria-sort") === "ascending" ? -1 : 1);
  }
  byId("columns").textContent = table.note;
  byId("filter").oninput = filter;
  byId("previous").onclick = () => { first -= PAGE_ROWS; draw(); };
  byId("next").onclick = () => { first += PAGE_ROWS; draw(); };
  if (best) sort(SCORE, header.mode === "min" ? 1 : -1);
  else sort(0, 1);
}

showHeader();
showTable();
