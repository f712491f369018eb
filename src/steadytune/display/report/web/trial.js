// The panels of one trial's page.

import { curveControls } from "./controls.js";
import { el, fill, fillPairs, plainTable, section, setText, showText } from "./dom.js";
import { counted, dateOf, grouped } from "./format.js";
import { firstOrAll, showAllButton } from "./parameters.js";
import { drawSeveral } from "./plot.js";
import { bestFirst, legendOf, lookOf } from "./scene.js";
import { curvesOf } from "./scores.js";

const MAX_METRIC_PLOTS = 12;
const DETAILED_POINTS = 1000;

/**
 * The scene with this trial picked, beside the best of the whole run.
 * @param {Scene} scene
 * @param {Row} row
 * @returns {Scene}
 */
export function sceneAround(scene, row) {
  const { run, metric, mode } = scene;
  const best = mode ? bestFirst([...run.rows.values()], run.header, metric, mode)[0] : undefined;
  return { ...scene, best, picked: [row] };
}

/**
 * @param {HTMLElement[]} more
 * @returns {Panel}
 */
export function trialHeader(...more) {
  const name = el("h1");
  const status = el("b", { id: "status" });
  const reason = el("span", { id: "reason" });
  const facts = el("p", { class: "note" });
  const missing = el("p", { class: "caution" });
  return {
    element: el(
      "div",
      { class: "heading" },
      name,
      el("p", { class: "life" }, status, reason),
      facts,
      missing,
      ...more,
    ),
    draw({ run, picked: [row] }) {
      const detail = run.detail(row);
      setText(name, row.name);
      setText(status, row.status);
      status.className = row.status;
      setText(reason, detail?.reason ?? row.reason);
      const counts = [
        `trial ${row.key}`,
        counted(row.results, "result"),
        counted(row.attempts, "attempt"),
      ];
      setText(facts, [...counts, detail?.path].filter(Boolean).join(" · "));
      const advice =
        "This trial did not fit in the report. `steadytune dashboard` shows all of it.";
      showText(missing, detail === null ? advice : "");
    },
  };
}

/** @returns {Panel} */
export function trialCurves() {
  const controls = curveControls();
  const note = el("p", { class: "note" });
  const grid = el("div", { class: "several wide" });
  const more = showAllButton();
  const element = section("curves", "Curves", controls.element, note, grid, more);
  /** @type {import("./plot.js").Plot[]} */
  const plots = [];
  return {
    element,
    draw(scene) {
      const [row] = scene.picked;
      const reported = scene.run.header.metrics.filter((name) => name in row.metrics);
      const names = firstOrAll(reported, MAX_METRIC_PLOTS);
      element.hidden = !names.length;
      more.hidden = names.length === reported.length;
      const rows = [...new Set([scene.best ?? row, row])];
      const trials = rows.map((each) => ({ row: each, look: lookOf(scene, each) }));
      const figures = names.map((name) => ({
        ...curvesOf(scene, trials, name, DETAILED_POINTS),
        legend: legendOf(scene),
        height: 220,
      }));
      controls.draw(scene);
      showText(note, figures.find((figure) => figure.note)?.note ?? "");
      drawSeveral(grid, plots, figures);
    },
  };
}

/**
 * A section about the trial's detail. It is hidden unless `update` returns true.
 * @param {HTMLElement} element
 * @param {(detail: Detail, row: Row) => boolean} update
 * @returns {Panel}
 */
function detailPanel(element, update) {
  return {
    element,
    draw({ run, picked: [row] }) {
      const detail = run.detail(row);
      element.hidden = !detail || !update(detail, row);
    },
  };
}

export function errorPanel() {
  const note = el("p", { class: "note" });
  const text = el("pre");
  return detailPanel(section("error", "Error", note, text), ({ error }, row) => {
    showText(note, row.status === "ERROR" ? "" : "This ended an earlier attempt.");
    setText(text, error);
    return error !== "";
  });
}

/**
 * @param {"config" | "last"} field
 * @param {string} title
 */
export function valuesPanel(field, title) {
  const list = el("dl");
  return detailPanel(section(field, title, list), (detail) => {
    fillPairs(list, detail[field]);
    return detail[field].length > 0;
  });
}

export function storyPanel() {
  const note = el("p", { class: "note" });
  const list = el("dl");
  return detailPanel(section("story", "Story", note, list), ({ story, events }) => {
    const cut = `The last ${story.length} of ${grouped(events)} events. \`steadytune show\` tells all.`;
    showText(note, story.length < events ? cut : "");
    fillPairs(
      list,
      story.map(([time, text]) => [dateOf(time), text]),
    );
    return true;
  });
}

export function checkpointsPanel() {
  const note = el("p", { class: "note" });
  const table = el("div", { class: "scroll tall" });
  return detailPanel(
    section("checkpoints", "Checkpoints", note, table),
    ({ checkpoints, kept, made }) => {
      const cut = checkpoints.length < kept ? ` These are the newest ${checkpoints.length}.` : "";
      setText(note, `${grouped(made)} made, ${grouped(kept)} kept.${cut}`);
      const lines = checkpoints.map(([path, iteration, size, state]) => [
        String(iteration),
        size,
        state,
        path,
      ]);
      fill(table, lines, () =>
        kept ? [plainTable(["iteration", "size", "state", "path"], lines)] : [],
      );
      return true;
    },
  );
}
