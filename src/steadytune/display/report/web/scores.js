// The plots of trials' scores: over time, as learning curves, and as a Pareto front.

import { brief, counted, exact } from "./format.js";
import { extentOf, metricAxis, suitsLog, timeAxis } from "./scales.js";
import { chosenFrom, legendOf, lookOf, paramLines, sampleOf, trialTip } from "./scene.js";
import { content } from "./source.js";
import { setting } from "./view.js";

const MAX_DOTS = 2000;
const MAX_CURVES = 200;
const CURVE_POINTS = 200;

/**
 * A trial as a dot.
 * @param {Scene} scene
 * @param {{ row: Row, look: Look }} trial
 * @param {[number, number]} point
 * @param {number} crowd how many dots the plot has
 * @returns {Mark}
 */
export function dotOf(scene, { row, look }, [x, y], crowd) {
  const usual = crowd > 300 ? 2 : 3.2;
  const width = look.width > 2 ? 5 : usual;
  const tip = () => trialTip(scene, row);
  return { ...look, kind: "dot", width, xs: [x], ys: [y], trial: row.key, tip };
}

/**
 * A line that holds each score until the next one, and the last until `end`.
 * @param {[time: number, score: number][]} records
 * @param {number} end
 * @param {number} unit the seconds in one unit of the axis
 */
export function stairsOf(records, end, unit) {
  return {
    xs: records.flatMap(([time], place) => [time / unit, (records[place + 1]?.[0] ?? end) / unit]),
    ys: records.flatMap(([, score]) => [score, score]),
  };
}

/** @param {Scene} scene */
export function progressFigure(scene) {
  const { ranked, metric, mode, run } = scene;
  if (!ranked.length) return undefined;
  const scoreOf = (/** @type {Row} */ row) => Number(row.metrics[metric] ?? NaN);
  const { axis, unit } = timeAxis("run time", run.header.elapsed);
  const { trials, note } = chosenFrom(scene, ranked, MAX_DOTS);
  const marks = trials.map((trial) =>
    dotOf(scene, trial, [trial.row.at / unit, scoreOf(trial.row)], trials.length),
  );
  if (mode) {
    /** @type {[number, number][]} */
    const records = [];
    const sign = mode === "min" ? 1 : -1;
    for (const row of [...ranked].sort((a, b) => a.at - b.at)) {
      const record = records.at(-1);
      if (!record || sign * scoreOf(row) < sign * record[1]) records.push([row.at, scoreOf(row)]);
    }
    const stairs = stairsOf(records, run.header.elapsed, unit);
    marks.push({ kind: "line", color: "--accent", width: 2, ...stairs });
  }
  const meaning = "Each dot is a trial's last score, at the time of its last result.";
  return { x: axis, y: metricAxis(metric, marks), marks, note: meaning + note };
}

/** @param {Scene} scene */
export function curvesFigure(scene) {
  const ranked = new Set(scene.ranked);
  // A trial that diverged, or misses a constraint, still has a curve.
  const others = scene.rows.filter((row) => !ranked.has(row) && scene.metric in row.metrics);
  const { trials, note } = chosenFrom(scene, [...ranked, ...others], MAX_CURVES);
  if (!trials.length || !scene.metric) return undefined;
  const figure = curvesOf(scene, trials, scene.metric, CURVE_POINTS);
  const meaning = `One line for each trial${scene.mode ? "; stronger ended better" : ""}. Click to pick one.`;
  return { ...figure, legend: legendOf(scene), note: meaning + note + figure.note };
}

/**
 * One metric's curve for each of these trials, against iteration or time.
 * @param {Scene} scene
 * @param {{ row: Row, look: Look }[]} trials
 * @param {string} metric
 * @param {number} points the most for one curve
 * @returns {Figure & { note: string }}
 */
export function curvesOf(scene, trials, metric, points) {
  const inherited = setting("history") !== "own";
  const curves = scene.run.curves(
    trials.map(({ row }) => row),
    { metric, inherited, points },
  );
  const isByTime = setting("x") === "time";
  const [, longest] = extentOf(curves.flatMap((curve) => curve?.seconds ?? []));
  const time = timeAxis("training time", Math.max(longest, 0));
  const marks = trials.flatMap(({ row, look }, place) => {
    const curve = curves[place];
    if (!curve) return [];
    const xs = isByTime ? curve.seconds.map((seconds) => seconds / time.unit) : curve.iterations;
    const tip = (/** @type {number} */ point) => pointTip(scene, row, metric, curve, point);
    /** @type {Mark} */
    const mark = { ...look, kind: "line", xs, ys: curve.values, trial: row.key, tip };
    if (xs.length === 1) Object.assign(mark, { kind: "dot", width: look.width + 2 });
    return [mark];
  });
  let note = curves.some((curve) => curve?.thinned) ? " Long curves are thinned evenly." : "";
  const missing = curves.filter((curve) => curve === null).length;
  if (content && missing) note += ` ${counted(missing, "curve")} did not fit in this report.`;
  const x = isByTime ? time.axis : { title: "iteration", integer: true };
  return { x, y: metricAxis(metric, marks), marks, note };
}

/**
 * @param {Scene} scene
 * @param {Row} row
 * @param {string} metric
 * @param {Curve} curve
 * @param {number} point
 */
function pointTip(scene, row, metric, curve, point) {
  const era = curve.eras.findLast((each) => each.start <= point);
  return [
    row.name,
    `${metric}: ${exact(curve.values[point])}`,
    `iteration ${curve.iterations[point]}, after ${brief(curve.seconds[point])} s`,
    era && era.trial !== row.key ? `inherited from ${scene.run.nameOf(era.trial)}` : "",
    ...paramLines(era?.params ?? row.params),
  ];
}

/** @param {Scene} scene */
export function frontFigure(scene) {
  const objectives = Object.keys(scene.run.header.goals);
  const rows = [...new Set([...scene.rows, ...scene.picked])].filter((row) => row.point);
  if (!rows.length) return undefined;
  const front = rows.filter((row) => row.facts.on_front === "True");
  const others = rows.filter((row) => row.facts.on_front !== "True");
  const picked = scene.picked.filter((row) => row.point);
  const shown = [
    ...new Set([...picked, ...sampleOf(front, MAX_DOTS), ...sampleOf(others, MAX_DOTS)]),
  ];
  const marks = shown.reverse().map((row) => frontMark(scene, row, objectives, shown.length));
  let note = "Each mark is a config. No other beats one on the front in all objectives.";
  if (objectives.length > 2)
    note += ` The first 2 of ${objectives.length} objectives have an axis.`;
  if (shown.length < rows.length) note += " Showing a sample.";
  /** @type {Pairs} */
  const legend = [
    ["on the front", "--accent"],
    ["beaten", "--shade-1"],
  ];
  if (marks.some((mark) => mark.kind === "cross"))
    legend.push(["misses the constraints", "--soft"]);
  const x = { title: objectives[0], log: suitsLog(marks.map((mark) => mark.xs[0])) };
  return { x, y: metricAxis(objectives[1], marks), marks, legend, note };
}

/**
 * @param {Scene} scene
 * @param {Row} row
 * @param {string[]} objectives
 * @param {number} crowd
 * @returns {Mark}
 */
function frontMark(scene, row, objectives, crowd) {
  const point = row.point ?? [NaN, NaN];
  const misses = row.facts.feasible === "False";
  /** @type {Look} */
  let look = { color: misses ? "--soft" : "--shade-1", width: 1, alpha: 0.6 };
  if (row.facts.on_front === "True") look = { color: "--accent", width: 3 };
  if (scene.picked.includes(row)) look = lookOf(scene, row);
  const values = point.map((value, place) => `${objectives[place]}: ${brief(value)}`);
  const tip = () => [row.name, ...values, ...paramLines(row.params)];
  return { ...dotOf(scene, { row, look }, point, crowd), kind: misses ? "cross" : "dot", tip };
}
