// The panels about the searched values: against the score, in parallel, by importance, and what
// differs between the picked trials.

import { button, el, fill, plainTable, section, setText, showText } from "./dom.js";
import { exact, grouped } from "./format.js";
import { drawSeveral, Plot } from "./plot.js";
import { layOut, metricAxis } from "./scales.js";
import { chosenFrom, isDrawable, sampleOf, trialTip } from "./scene.js";
import { dotOf } from "./scores.js";
import { ask, content } from "./source.js";
import { changeView, setting, trialLink } from "./view.js";

const MAX_PLOTS = 12;
const MAX_SCATTERED = 1000;
const MAX_LINES = 300;
const MAX_STUDIED = 1000;
const MAX_COMPARED = 20;
const AXIS_WIDTH = 84; // the least pixels for one parallel axis

/**
 * The first few of some names, unless the reader has asked for all.
 * @param {string[]} names
 * @param {number} limit
 */
export function firstOrAll(names, limit) {
  return setting("all") ? names : names.slice(0, limit);
}

/** A button that lifts the limits on how many parameters and metrics are shown. */
export function showAllButton() {
  return button("Show all", () => changeView({ all: "1" }));
}

/** @returns {Panel} */
export function scatterPanel() {
  const note = el("p", { class: "note" });
  const grid = el("div", { class: "several" });
  const more = showAllButton();
  const element = section("scatter", "Score by parameter", note, grid, more);
  /** @type {Plot[]} */
  const plots = [];
  return {
    element,
    draw(scene) {
      const names = firstOrAll([...scene.run.paramNames], MAX_PLOTS);
      element.hidden = !names.length || !scene.ranked.length;
      if (element.hidden) return;
      const { trials, note: sampled } = chosenFrom(scene, scene.ranked, MAX_SCATTERED);
      setText(note, `Each dot is a trial's last score.${sampled}`);
      more.hidden = names.length === scene.run.paramNames.size;
      drawSeveral(
        grid,
        plots,
        names.map((name) => scatterFigure(scene, trials, name)),
      );
    },
  };
}

/**
 * @param {Scene} scene
 * @param {{ row: Row, look: Look }[]} trials
 * @param {string} name
 * @returns {Figure}
 */
function scatterFigure(scene, trials, name) {
  const { at, ticks, log } = layOut(trials.map(({ row }) => row.params[name]));
  const marks = trials.map((trial) => {
    const { params, metrics } = trial.row;
    return dotOf(scene, trial, [at(params[name]), Number(metrics[scene.metric])], trials.length);
  });
  /** @type {Axis} */
  const x = { title: log ? `${name} (log scale)` : name, ticks, range: [-0.05, 1.05] };
  return { x, y: metricAxis(scene.metric, marks), marks, height: 190 };
}

/** @returns {Panel} */
export function parallelPanel() {
  const note = el("p", { class: "note" });
  const titles = el("div", { class: "axes" });
  const plot = new Plot();
  const wide = el("div", {}, plot.element, titles);
  const element = section(
    "parallel",
    "Parallel coordinates",
    note,
    el("div", { class: "scroll" }, wide),
  );
  return {
    element,
    draw(scene) {
      const names = firstOrAll([...scene.run.paramNames], MAX_PLOTS);
      element.hidden = !names.length || !scene.ranked.length;
      if (element.hidden) return;
      const { trials, note: sampled } = chosenFrom(scene, scene.ranked, MAX_LINES);
      const scored = trials.filter(({ row }) => isDrawable(row.metrics[scene.metric]));
      const values = scored.map(({ row }) => [
        ...names.map((name) => row.params[name]),
        row.metrics[scene.metric],
      ]);
      const axes = [...names, scene.metric].map((name, place) => ({
        name,
        ...layOut(values.map((cells) => cells[place])),
      }));
      const texts = axes.map(({ name, log }) => (log ? `${name} (log scale)` : name));
      const widest = Math.max(...axes.flatMap(({ ticks }) => ticks.map(({ text }) => text.length)));
      const left = scene.run.paramNames.size - names.length;
      setText(
        note,
        `One line for each trial.${sampled}${left ? ` ${left} more parameters have no axis.` : ""}`,
      );
      fill(titles, texts, () => texts.map((text) => el("span", {}, text)));
      wide.style.minWidth = `${axes.length * Math.max(AXIS_WIDTH, 7 * widest)}px`;

      /** @type {Mark[]} */
      const rules = axes.map((_, x) => ({
        kind: "line",
        color: "--soft",
        width: 1,
        xs: [x, x],
        ys: [0, 1],
      }));
      /** @type {Mark[]} */
      const lines = scored.map(({ row, look }, place) => ({
        ...look,
        kind: "line",
        xs: [...axes.keys()],
        ys: axes.map((axis, x) => axis.at(values[place][x])),
        trial: row.key,
        tip: () => trialTip(scene, row),
      }));
      plot.draw({
        x: { title: "", ticks: [], range: [-0.02, axes.length] },
        y: { title: "", ticks: [], range: [-0.02, 1.02] },
        marks: [...rules, ...lines],
        labels: axes.flatMap(({ ticks }, x) => ticks.map((tick) => ({ ...tick, x }))),
      });
    },
  };
}

/** @returns {Panel} */
export function importancePanel() {
  const note = el("p", { class: "note" });
  const caution = el("p", { class: "caution" });
  const bars = el("div", { class: "bars" });
  const element = section("importance", "Parameter importance", note, caution, bars);
  return {
    element,
    draw(scene) {
      element.hidden = !scene.best;
      if (element.hidden) return;
      const found = importanceIn(scene);
      const scope = content && found?.bars ? " In a report, the filter does not change it." : "";
      setText(note, `${found?.empty ?? found?.note}${scope}`);
      showText(caution, found?.caution ?? "");
      fill(bars, found?.bars ?? [], () =>
        (found?.bars ?? []).flatMap(([name, share]) => [
          el("span", { class: "name" }, name),
          el("span", { class: "share", style: `--share: ${share}` }, `${Math.round(100 * share)}%`),
        ]),
      );
    },
  };
}

/**
 * @param {Scene} scene
 * @returns {Importance}
 */
function importanceIn({ run, rows, metric, mode }) {
  const finished = rows.filter(
    (row) => row.status === "TERMINATED" && isDrawable(row.metrics[metric]),
  );
  // It is costly, so while a run goes on it is estimated again only for a tenth more trials.
  const isGrowing = run.header.phase.endsWith("running");
  const amount = isGrowing
    ? Math.floor(Math.log(finished.length) / Math.log(1.1))
    : finished.length;
  const stamp = JSON.stringify([metric, mode, amount, setting("filter"), setting("top")]);
  const found = run.cached("importance", stamp, async () => {
    const trials = sampleOf(finished, MAX_STUDIED)
      .slice(0, MAX_STUDIED)
      .map((row) => row.key);
    const answer = await ask("importance", { run: run.key, trials, metric, mode });
    if (content || !answer?.note || trials.length === finished.length) return answer;
    return { ...answer, note: `${answer.note} They are a sample of ${grouped(finished.length)}.` };
  });
  if (found === null)
    return { empty: "Write the report with --metric and --mode to see it for these." };
  return found ?? { empty: "Estimating…" };
}

/** @returns {Panel} */
export function differencesPanel() {
  const note = el("p", { class: "note" });
  const table = el("div", { class: "scroll" });
  const element = section("differences", "What differs", note, table);
  return {
    element,
    draw(scene) {
      const isAlone = scene.picked.length === 1 && scene.best;
      const rows = [...new Set(isAlone ? [...scene.picked, isAlone] : scene.picked)].slice(
        0,
        MAX_COMPARED,
      );
      element.hidden = rows.length < 2;
      if (element.hidden) return;
      const details = rows.map((row) => scene.run.detail(row));
      const isWhole = details.every(Boolean);
      const configs = rows.map((row, place) => {
        const searched = Object.entries(row.params).map(([name, value]) => [name, exact(value)]);
        return new Map(/** @type {Pairs} */ (isWhole ? details[place]?.config : searched));
      });
      const names = [...new Set(configs.flatMap((config) => [...config.keys()]))];
      const lines = names
        .map((name) => [name, ...configs.map((config) => config.get(name) ?? "not set")])
        .filter(([, ...values]) => new Set(values).size > 1);
      const kind = isWhole ? "values of their configs" : "searched values";
      const limit =
        scene.picked.length > MAX_COMPARED ? ` These are the first ${MAX_COMPARED} picked.` : "";
      setText(note, `${lines.length} of the ${names.length} ${kind} differ.${limit}`);
      lines.push([`last ${scene.metric}`, ...rows.map((row) => exact(row.metrics[scene.metric]))]);
      fill(table, [rows.map((row) => row.key), lines], () => [
        plainTable(["", ...rows.map(trialLink)], lines),
      ]);
    },
  };
}
