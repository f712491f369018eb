// What happened when: attempts, clones, and the parameters along a clone's ancestry.

import { el, fill, fillOptions, labelled, plainTable, section, setText } from "./dom.js";
import { exact, grouped } from "./format.js";
import { Plot } from "./plot.js";
import { extentOf, layOut, suitsLog, timeAxis } from "./scales.js";
import { isDrawable, lookOf, sampleOf } from "./scene.js";
import { chooser, setting } from "./view.js";

const MAX_SPANS = 3000;
const MAX_LINKS = 1000;
const OUTCOMES = ["completed", "stopped early", "paused", "interrupted", "running", "failed"];

/** @param {string} outcome */
function outcomeColor(outcome) {
  return `--${outcome.replace(" ", "-")}`;
}

/**
 * An axis with a lane for each trial, the first at the top, and a height that keeps them apart.
 * @param {number[]} keys
 */
function lanesFor(keys) {
  const [first, last] = extentOf(keys);
  const count = last - first + 1;
  /** @type {Axis} */
  const y = { title: "trial #", integer: true, reversed: true, range: [first - 0.7, last + 0.7] };
  // With thousands of lanes, no height would do, and it takes a zoom or a filter.
  const height = count > 200 ? 280 : Math.max(280, 4 * count + 30);
  return { y, height, pitch: (height - 30) / count };
}

/** @param {Scene} scene */
export function timelineFigure(scene) {
  const { run } = scene;
  const keys = new Set([...scene.rows, ...scene.picked].map((row) => row.key));
  const picked = new Set(scene.picked.map((row) => row.key));
  const spans = [...run.spans.values()].filter((span) => keys.has(span.trial));
  if (!spans.length) return undefined;
  const failed = sampleOf(
    spans.filter((span) => span.outcome === "failed"),
    MAX_SPANS / 2,
  );
  const others = sampleOf(
    spans.filter((span) => span.outcome !== "failed"),
    MAX_SPANS - failed.length,
  );
  const shown = [
    ...new Set([...others, ...spans.filter((span) => picked.has(span.trial)), ...failed]),
  ];
  const { axis, unit } = timeAxis("run time", run.header.elapsed);
  const { y, height, pitch } = lanesFor(shown.map((span) => span.trial));
  const width = Math.max(1.5, Math.min(14, 0.7 * pitch));
  const outcomeOf = (/** @type {Span} */ span) =>
    span.outcome === "running" && run.isLost ? "interrupted" : span.outcome;

  /** @type {Mark[]} */
  const marks = run.header.resumes.map((time) => ({
    kind: "dashes",
    color: "--soft",
    width: 1.5,
    xs: [time / unit, time / unit],
    ys: y.range ?? [],
  }));
  for (const span of shown) {
    const outcome = outcomeOf(span);
    const end = (span.end ?? run.header.elapsed) / unit;
    const shared = {
      color: outcomeColor(outcome),
      alpha: picked.size && !picked.has(span.trial) ? 0.45 : 1,
      trial: span.trial,
      tip: () => [run.nameOf(span.trial), `attempt ${span.attempt}: ${outcome}`, span.reason],
    };
    marks.push({
      ...shared,
      kind: "line",
      width,
      xs: [span.start / unit, end],
      ys: [span.trial, span.trial],
    });
    if (outcome === "failed") {
      marks.push({ ...shared, kind: "cross", width: width / 2 + 2, xs: [end], ys: [span.trial] });
    }
  }
  const seen = new Set(shown.map(outcomeOf));
  /** @type {Pairs} */
  const legend = OUTCOMES.filter((each) => seen.has(each)).map((each) => [
    each,
    outcomeColor(each),
  ]);
  if (run.header.resumes.length) legend.push(["resumed", "--soft"]);
  let note = "One bar for each attempt. The time between a stop and its resume is left out.";
  if (shown.length < spans.length) {
    note += ` Showing ${grouped(shown.length)} of ${grouped(spans.length)} attempts, failures first.`;
  }
  return { x: axis, y, marks, height, legend, note };
}

/**
 * The trial whose ancestry the overview follows: the one picked last, or else the best.
 * @param {Scene} scene
 */
export function followedIn(scene) {
  return scene.picked.at(-1) ?? scene.best;
}

/** @param {Scene} scene */
export function lineageFigure(scene) {
  const { run } = scene;
  if (!run.links.size) return undefined;
  const followed = followedIn(scene);
  const behind = new Set(followed && run.detail(followed)?.links);
  const keys = new Set(scene.rows.map((row) => row.key));
  const links = [...run.links.values()];
  const others = links.filter(
    (link) => !behind.has(link.key) && (keys.has(link.trial) || keys.has(link.donor)),
  );
  const shown = [...others.slice(-MAX_LINKS), ...links.filter((link) => behind.has(link.key))];
  if (!shown.length) return undefined;
  const { axis, unit } = timeAxis("run time", run.header.elapsed);
  const { y, height } = lanesFor(shown.flatMap((link) => [link.trial, link.donor]));
  const color = followed ? lookOf(scene, followed).color : "--accent";
  /** @type {Mark[]} */
  const marks = shown.map((link) => ({
    kind: "arrow",
    ...(behind.has(link.key) ? { color, width: 2.5 } : { color: "--shade-2", width: 1.2 }),
    xs: [link.saved / unit, link.taken / unit],
    ys: [link.donor, link.trial],
    trial: link.trial,
    tip: () => [
      `${run.nameOf(link.trial)} cloned ${run.nameOf(link.donor)}`,
      ...link.changes.map(
        ([name, before, after]) => `${name}: ${exact(before)} to ${exact(after)}`,
      ),
    ],
  }));
  /** @type {Pairs} */
  const legend = [["clone", "--shade-2"]];
  if (followed && behind.size) legend.push([`led to ${followed.name}`, color]);
  let note = "Each arrow leads from a donor's checkpoint to the trial that took it over.";
  if (others.length > MAX_LINKS) note += ` Showing the last ${grouped(MAX_LINKS)}.`;
  return { x: axis, y, marks, height, legend, note };
}

/**
 * A parameter at each iteration that a trial's weights went through, whichever trial ran it.
 * @param {(scene: Scene) => Row | undefined} subjectOf
 * @returns {Panel}
 */
export function schedulePanel(subjectOf) {
  const note = el("p", { class: "note" });
  const select = chooser("param");
  const plot = new Plot();
  const table = el("div", { class: "scroll tall" });
  const values = el("details", {}, el("summary", {}, "All values"), table);
  const element = section(
    "schedule",
    "Schedule",
    note,
    labelled("Parameter", select),
    plot.element,
    values,
  );
  return {
    element,
    draw(scene) {
      const { run } = scene;
      const row = run.links.size ? subjectOf(scene) : undefined;
      const eras = (row && run.detail(row)?.schedule) ?? [];
      const names = [...new Set(eras.flatMap((era) => Object.keys(era.params)))];
      element.hidden = !names.length;
      if (!row || element.hidden) return;
      const changing = names.find((each) =>
        eras.some((era) => era.params[each] !== eras[0].params[each]),
      );
      const name = names.includes(setting("param")) ? setting("param") : (changing ?? names[0]);
      setText(note, `What the weights of ${row.name} were trained with, back through each donor.`);
      fillOptions(
        select,
        names.map((each) => [each, each]),
        name,
      );
      plot.draw(scheduleFigure(scene, row, eras, name));
      const lines = eras.map((era) => [
        `${era.first} to ${era.last}`,
        run.nameOf(era.trial),
        ...names.map((each) => exact(era.params[each])),
      ]);
      fill(table, [names, lines], () => [plainTable(["iterations", "trial", ...names], lines)]);
    },
  };
}

/**
 * @param {Scene} scene
 * @param {Row} row
 * @param {Detail["schedule"]} eras
 * @param {string} name
 * @returns {Figure}
 */
function scheduleFigure(scene, row, eras, name) {
  const cells = eras.map((era) => era.params[name]);
  const options = cells.every(isDrawable) ? undefined : layOut(cells);
  const heights = cells.map(options?.at ?? Number);
  const { color } = lookOf(scene, row);
  // A level reaches half an iteration beyond its first and last, so that each lies within one.
  const ends = eras.map((era) => [era.first - 0.5, era.last + 0.5]);
  /** @type {Mark[]} */
  const levels = eras.map((era, place) => ({
    kind: "line",
    color,
    width: 3,
    xs: ends[place],
    ys: [heights[place], heights[place]],
    tip: () => [
      `${name}: ${exact(cells[place])}`,
      `iterations ${era.first} to ${era.last}`,
      `in ${scene.run.nameOf(era.trial)}`,
    ],
  }));
  /** @type {Mark} */
  const steps = {
    kind: "line",
    color,
    width: 1,
    xs: ends.flat(),
    ys: heights.flatMap((y) => [y, y]),
  };
  /** @type {Axis} */
  const y = options
    ? {
        title: options.log ? `${name} (log scale)` : name,
        ticks: options.ticks,
        range: [-0.05, 1.05],
      }
    : { title: name, log: suitsLog(heights) };
  return { x: { title: "iteration", integer: true }, y, marks: [steps, ...levels], height: 220 };
}
