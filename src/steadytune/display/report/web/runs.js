// The page that lays several runs side by side.

import { el, fill, plainTable, section, setText } from "./dom.js";
import { brief, duration, exact, grouped } from "./format.js";
import { endedIn, phaseBadge } from "./header.js";
import { drawSeveral } from "./plot.js";
import { metricAxis, timeAxis } from "./scales.js";
import { stairsOf } from "./scores.js";
import { ask } from "./source.js";
import { changeView, setting } from "./view.js";

const MAX_UNCHOSEN = 12; // Each run has to be read, so with more than this the reader chooses.
const RUN_COLORS = ["--shade-1", "--accent", ...[0, 1, 2, 3, 4, 5].map((pick) => `--pick-${pick}`)];

/** @typedef {Summary & { key: string, color: string }} Compared */

/**
 * @param {() => void} onArrival is called for each summary that comes
 * @returns {import("./pages.js").Page}
 */
export function runsPage(onArrival) {
  const path = el("p", { class: "note" });
  const table = el("div", { class: "scroll" });
  const grid = el("div", { class: "several wide" });
  const configs = el("div", { class: "scroll" });
  const race = section("race", "Best score over time", grid);
  const winners = section("winners", "Best configs", configs);
  const heading = el("div", { class: "heading" }, el("h1", {}, "Experiments"), path);
  /** @type {import("./plot.js").Plot[]} */
  const plots = [];
  /** @type {string[]} */
  let keys = [];
  /** @type {Map<string, Summary | Error>} */
  const summaries = new Map();

  function chosenKeys() {
    // A folder's name may hold any character but the slash, which a key has exactly one of.
    const asked = setting("compare").split("//");
    return setting("compare")
      ? keys.filter((key) => asked.includes(key))
      : keys.slice(-MAX_UNCHOSEN);
  }

  /** @param {string} key */
  function lineOf(key) {
    const chosen = chosenKeys();
    const box = el("input", { type: "checkbox", "aria-label": `Compare ${key}` });
    box.checked = chosen.includes(key);
    box.onchange = () => {
      const toggled = box.checked ? [...chosen, key] : chosen.filter((each) => each !== key);
      changeView({ compare: toggled.join("//") || "none" });
    };
    const link = el("a", { href: `#${new URLSearchParams({ run: key })}` }, key);
    return [box, link, ...summaryCells(summaries.get(key))];
  }

  return {
    element: el("main", {}, heading, section("runs", "Runs", table), race, winners),
    intervalMs: 2000,
    isLoading: () => !keys.length || chosenKeys().some((key) => !summaries.has(key)),
    async poll() {
      const site = await ask("runs");
      keys = site.runs;
      setText(path, site.path);
      for (const run of chosenKeys()) {
        onArrival();
        // One run that cannot be read must not hide the others.
        summaries.set(run, await ask("summary", { run }).catch((error) => error));
      }
      onArrival();
    },
    draw() {
      document.title = "Experiments - steadytune";
      const chosen = chosenKeys();
      const texts = keys.map((key) =>
        summaryCells(summaries.get(key)).map((cell) => el("p", {}, cell).textContent),
      );
      const titles = ["", "experiment / run", "state", "trials ended", "run time", "best"];
      fill(table, [keys, chosen, texts], () => [plainTable(titles, keys.map(lineOf))]);
      const compared = chosen.flatMap((key, place) => {
        const summary = summaries.get(key);
        if (!summary || summary instanceof Error || !summary.header.best) return [];
        return [{ ...summary, key, color: RUN_COLORS[place % RUN_COLORS.length] }];
      });
      race.hidden = !compared.length;
      winners.hidden = !compared.length;
      const metrics = [...new Set(compared.map(({ header }) => header.metric ?? ""))];
      drawSeveral(
        grid,
        plots,
        metrics.map((metric) => raceFigure(metric, compared)),
      );
      const lines = configLines(compared);
      const names = ["", ...compared.map(({ key }) => key)];
      fill(configs, [names, lines], () => [plainTable(names, lines)]);
    },
  };
}

/** @param {Summary | Error | undefined} summary */
function summaryCells(summary) {
  if (!summary || summary instanceof Error) return [summary?.message ?? "", "", "", ""];
  const { header } = summary;
  const planned = header.planned === null ? "" : ` of ${grouped(header.planned)}`;
  const failed = header.counts.ERROR ? `, ${grouped(header.counts.ERROR)} failed` : "";
  return [
    phaseBadge(header),
    grouped(endedIn(header)) + planned + failed,
    duration(header.elapsed),
    header.best ? `${header.metric} = ${brief(header.best.score)}` : "",
  ];
}

/**
 * @param {string} metric
 * @param {Compared[]} compared
 * @returns {Figure}
 */
function raceFigure(metric, compared) {
  const runs = compared.filter(({ header }) => header.metric === metric);
  const { axis, unit } = timeAxis(
    "run time",
    Math.max(...runs.map(({ header }) => header.elapsed)),
  );
  /** @type {Mark[]} */
  const marks = runs.map(({ key, color, header, records }) => {
    const { xs, ys } = stairsOf(records, header.elapsed, unit);
    const tip = (/** @type {number} */ point) => [key, `${metric}: ${exact(ys[point])}`];
    return { kind: "line", color, width: 2.2, xs, ys, tip };
  });
  return {
    x: axis,
    y: metricAxis(metric, marks),
    marks,
    legend: runs.map(({ key, color }) => [key, color]),
  };
}

/** @param {Compared[]} compared */
function configLines(compared) {
  const configs = compared.map(({ header }) => new Map(header.best?.config));
  const names = [...new Set(configs.flatMap((config) => [...config.keys()]))];
  return names.map((name) => [name, ...configs.map((config) => config.get(name) ?? "")]);
}
