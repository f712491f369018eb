// The two pages about one run: its overview, and a trial's page.

import { controlsPanel } from "./controls.js";
import { el } from "./dom.js";
import { headerPanel, lifeLine } from "./header.js";
import { followedIn, lineageFigure, schedulePanel, timelineFigure } from "./history.js";
import { logSection } from "./log.js";
import { differencesPanel, importancePanel, parallelPanel, scatterPanel } from "./parameters.js";
import { plotPanel } from "./plot.js";
import { sceneOf } from "./scene.js";
import { curvesFigure, frontFigure, progressFigure } from "./scores.js";
import { content } from "./source.js";
import { runSteering, trialSteering } from "./steering.js";
import { tablePanel } from "./table.js";
import {
  checkpointsPanel,
  errorPanel,
  sceneAround,
  storyPanel,
  trialCurves,
  trialHeader,
  valuesPanel,
} from "./trial.js";

/**
 * @typedef {object} Page
 * @property {HTMLElement} element
 * @property {() => void} draw
 * @property {() => Promise<void>} poll fetches what only this page needs, every `intervalMs`
 * @property {number} intervalMs
 * @property {() => boolean} isLoading
 */

const RUN_INTERVAL_MS = 700;

/**
 * @param {Panel[]} panels
 * @param {Scene} scene
 */
function drawAll(panels, scene) {
  const hiddenOnes = () => panels.map(({ element }) => element.hidden).join();
  const before = hiddenOnes();
  for (const panel of panels) panel.draw(scene);
  // A panel that comes or goes changes the width of those beside it.
  if (hiddenOnes() !== before) for (const panel of panels) panel.draw(scene);
}

/** @param {Panel[]} panels */
function elementsOf(panels) {
  return panels.map((panel) => panel.element);
}

/**
 * @param {import("./run.js").Run} run
 * @param {boolean} steerable
 * @returns {Page}
 */
export function overviewPage(run, steerable) {
  const life = lifeLine();
  const top = [
    headerPanel(life.element),
    ...(steerable ? [runSteering(run.key)] : []),
    controlsPanel(),
  ];
  const plots = [
    plotPanel("front", "Pareto front", frontFigure),
    plotPanel("progress", "Best score over time", progressFigure),
    plotPanel("curves", "Learning curves", curvesFigure),
    differencesPanel(),
    schedulePanel(followedIn),
    plotPanel("lineage", "Lineage", lineageFigure),
    scatterPanel(),
    parallelPanel(),
    importancePanel(),
    plotPanel("timeline", "Timeline", timelineFigure),
  ];
  const table = tablePanel();
  const tiled = el("div", { class: "tiled" }, ...elementsOf(plots));
  return {
    element: el("main", {}, ...elementsOf(top), tiled, table.element),
    intervalMs: RUN_INTERVAL_MS,
    isLoading: () => run.isLoading,
    poll: async () => life.update(run.header),
    draw() {
      document.title = `${run.header.name} - steadytune`;
      life.update(run.header);
      // The table goes first, since it may bring a scroll bar that takes room from the plots.
      drawAll([...top, table, ...plots], sceneOf(run));
    },
  };
}

/**
 * @param {import("./run.js").Run} run
 * @param {number} key the trial's index
 * @param {boolean} steerable
 * @returns {Page}
 */
export function trialPage(run, key, steerable) {
  const steering = steerable ? [trialSteering(run.key, key)] : [];
  const top = [trialHeader(...elementsOf(steering)), errorPanel(), trialCurves()];
  const parts = [
    valuesPanel("config", "Config"),
    valuesPanel("last", "Last result"),
    schedulePanel((scene) => scene.picked[0]),
    storyPanel(),
    checkpointsPanel(),
  ];
  const log = content ? undefined : logSection(run.key, key);
  const tiled = el("div", { class: "tiled" }, ...elementsOf(parts));
  const body = el("div", { class: "stack" }, ...elementsOf(top), tiled, log?.element ?? "");
  const missing = el("p", { class: "caution" }, "The run has no such trial.");
  return {
    element: el("main", {}, missing, body),
    intervalMs: RUN_INTERVAL_MS,
    isLoading: () => run.isLoading,
    async poll() {
      if (run.rows.has(key)) await log?.update();
    },
    draw() {
      const row = run.rows.get(key);
      missing.hidden = Boolean(row);
      body.hidden = !row;
      if (!row) return;
      document.title = `${row.name} - steadytune`;
      drawAll([...top, ...steering, ...parts], sceneAround(sceneOf(run), row));
    },
  };
}
