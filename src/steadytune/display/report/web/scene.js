// Applies the view to a run: the one filter, selection and ranking that all panels then show.

import { parseFilter } from "./filter.js";
import { brief, grouped } from "./format.js";
import { pickedKeys, setting } from "./view.js";

const PICK_COLORS = 6;
const SHADES = 5;
const TIP_PARAMS = 8;

/**
 * Whether it is a number that an axis can hold.
 * @param {unknown} value
 * @returns {value is number}
 */
export function isDrawable(value) {
  return typeof value === "number" && Math.abs(value) < 1e300;
}

/**
 * @param {import("./run.js").Run} run
 * @returns {Scene}
 */
export function sceneOf(run) {
  const { metric, mode } = goalOf(run.header);
  const columns = columnsOf(run, metric);
  const picked = pickedKeys().flatMap((key) => run.rows.get(key) ?? []);
  let rows = [...run.rows.values()];
  let problem = "";
  try {
    const keys = new Set(picked.map((row) => row.key));
    rows = rows.filter(parseFilter(setting("filter"), columns, keys));
  } catch (error) {
    problem = /** @type {Error} */ (error).message;
  }
  let ranked = bestFirst(rows, run.header, metric, mode);
  const top = Math.floor(Number(setting("top")));
  if (top > 0 && mode) {
    ranked = ranked.slice(0, top);
    rows = [...ranked].sort((a, b) => a.key - b.key);
  }
  const best = mode ? ranked[0] : undefined;
  return { run, metric, mode, columns, rows, ranked, best, picked, problem };
}

/** @param {Header} header */
function goalOf(header) {
  const chosen = setting("metric");
  const metric = header.metrics.includes(chosen) ? chosen : (header.metrics[0] ?? "");
  const asked = setting("mode");
  const usual = metric === header.metric ? header.mode : header.goals[metric];
  /** @type {Mode | null} */
  const mode = [asked, usual].find((each) => each === "min" || each === "max") ?? null;
  return { metric, mode };
}

/**
 * @param {Row[]} rows
 * @param {Header} header
 * @param {string} metric
 * @param {Mode | null} mode
 */
export function bestFirst(rows, header, metric, mode) {
  const scored = rows.filter(
    (row) => isDrawable(row.metrics[metric]) && row.facts.feasible !== "False",
  );
  if (!mode) return scored;
  const sign = mode === "min" ? 1 : -1;
  // Where configs rank by the mean of their repeats, the winner may not have the top score.
  const winner = metric === header.metric && mode === header.mode ? header.best?.trial : undefined;
  return scored
    .map((row) => ({
      row,
      loss: row.key === winner ? -Infinity : sign * Number(row.metrics[metric]),
    }))
    .sort((a, b) => a.loss - b.loss)
    .map(({ row }) => row);
}

/**
 * @param {import("./run.js").Run} run
 * @param {string} metric
 * @returns {Column[]}
 */
function columnsOf(run, metric) {
  /**
   * @param {"metrics" | "params" | "facts"} group
   * @param {string} prefix
   * @param {Iterable<string>} names
   * @returns {Column[]}
   */
  const columnsFor = (group, prefix, names) =>
    [...names].map((name) => ({ id: prefix + name, title: name, of: (row) => row[group][name] }));
  const others = run.header.metrics.filter((name) => name !== metric);
  return [
    { id: "index", title: "#", of: (row) => row.key },
    { id: "trial", title: "trial", of: (row) => row.name, isProse: true },
    { id: "status", title: "status", of: (row) => row.status, isProse: true },
    ...columnsFor("metrics", "last/", metric ? [metric] : []),
    ...columnsFor("params", "config/", run.paramNames),
    ...columnsFor("metrics", "last/", others),
    ...columnsFor("facts", "fact/", run.factNames),
    { id: "results", title: "results", of: (row) => row.results },
    { id: "seconds", title: "seconds", of: (row) => row.seconds },
    { id: "attempts", title: "attempts", of: (row) => row.attempts },
    { id: "reason", title: "reason", of: (row) => row.reason, isProse: true },
  ];
}

/**
 * About this share of the items, spread over all. An item stays in it as the run grows.
 * @template {Keyed} Item
 * @param {Item[]} items
 * @param {number} limit
 */
export function sampleOf(items, limit) {
  const share = limit / items.length;
  // The multiples of the golden ratio fall evenly between whole numbers, in step with no grid.
  return share >= 1 ? items : items.filter((item) => (item.key * 0.6180339887) % 1 < share);
}

/**
 * The trials for a plot, in the order to draw them, and a note if they are not all. The best fill
 * a quarter of the places. The picked ones are always there, and lie on top with the best.
 * @param {Scene} scene
 * @param {Row[]} rows best first
 * @param {number} limit
 */
export function chosenFrom(scene, rows, limit) {
  const top = Math.floor(limit / 4);
  const sample = [...rows.slice(0, top), ...sampleOf(rows.slice(top), limit - top)];
  const front = [...scene.picked, ...(scene.best ? [scene.best] : [])];
  const chosen = [...new Set([...front, ...sample])].reverse();
  const places = new Map(sample.map((row, place) => [row, place / sample.length]));
  const note =
    sample.length < rows.length
      ? ` Showing ${grouped(chosen.length)} of ${grouped(rows.length)}: the best, the picked and a sample.`
      : "";
  const trials = chosen.map((row) => ({ row, look: lookOf(scene, row, places.get(row) ?? 0) }));
  return { trials, note };
}

/**
 * How a trial is drawn, in every plot. `width` is that of a line.
 * @param {Scene} scene
 * @param {Row} row
 * @param {number} place from 0 for the best to 1 for the worst
 * @returns {Look}
 */
export function lookOf(scene, row, place = 0) {
  if (row === scene.best) return { color: "--accent", width: 2.6 };
  const pick = scene.picked.indexOf(row);
  if (pick >= 0) return { color: `--pick-${pick % PICK_COLORS}`, width: 2.6 };
  const shade = scene.mode ? Math.floor(Math.sqrt(place) * SHADES) : 1;
  return { color: `--shade-${shade}`, width: 1.2, alpha: scene.picked.length ? 0.45 : 0.85 };
}

/**
 * The names and colours of the best and the picked trials.
 * @param {Scene} scene
 * @returns {Pairs}
 */
export function legendOf(scene) {
  const rows = new Set([...(scene.best ? [scene.best] : []), ...scene.picked]);
  return [...rows].map((row) => [
    row === scene.best ? `${row.name} (best)` : row.name,
    lookOf(scene, row).color,
  ]);
}

/**
 * The hover text of a trial.
 * @param {Scene} scene
 * @param {Row} row
 */
export function trialTip(scene, row) {
  const score = `last ${scene.metric}: ${brief(row.metrics[scene.metric])}`;
  return [row.name, score, ...paramLines(row.params)];
}

/** @param {Cells} params */
export function paramLines(params) {
  return Object.entries(params)
    .slice(0, TIP_PARAMS)
    .map(([name, value]) => `${name}: ${brief(value)}`);
}
