// Where values lie on an axis, and its ticks.

import { brief, shortLabels } from "./format.js";
import { isDrawable } from "./scene.js";
import { setting } from "./view.js";

const MAX_NUMERIC_OPTIONS = 6; // A parameter with more different numbers than this gets a scale.
const MAX_OPTION_TICKS = 12;

/**
 * @param {Iterable<number>} values
 * @returns {[number, number]} the least and the greatest
 */
export function extentOf(values) {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
}

/**
 * Whether the numbers span two decades, with most of them near the low end. On a linear scale, a
 * few diverged trials would then flatten all the others.
 * @param {number[]} values
 */
export function suitsLog(values) {
  const [low, high] = extentOf(values);
  const small = values.filter((value) => value < high / 5).length;
  return low > 0 && high >= 100 * low && 2 * small > values.length;
}

/**
 * An axis for a metric, on the scale that the reader has chosen or else on one that suits.
 * @param {string} title
 * @param {Mark[]} marks
 * @returns {Axis}
 */
export function metricAxis(title, marks) {
  const scale = setting("scale");
  const log = scale
    ? scale === "log"
    : suitsLog(marks.flatMap((mark) => mark.ys).filter(isDrawable));
  return { title, log };
}

/**
 * An axis for a time, and the seconds in its unit.
 * @param {string} title
 * @param {number} longest in seconds
 */
export function timeAxis(title, longest) {
  let unit = { name: "seconds", seconds: 1 };
  if (longest > 5 * 60) unit = { name: "minutes", seconds: 60 };
  if (longest > 3 * 3600) unit = { name: "hours", seconds: 3600 };
  /** @type {Axis} */
  const axis = {
    title: `${title} (${unit.name})`,
    range: [0, (1.02 * longest) / unit.seconds || 1],
  };
  return { axis, unit: unit.seconds };
}

/**
 * Round numbers between two others.
 * @param {number} low
 * @param {number} high
 * @param {number} count about how many
 * @param {{ log?: boolean, integer?: boolean }} kind
 * @returns {Tick[]}
 */
export function roundTicks(low, high, count, { log, integer }) {
  const values =
    log && high >= 10 * low ? logValues(low, high, count) : evenValues(low, high, count, integer);
  return values.map((value) => ({ value, text: tickText(value) }));
}

/** @param {number} value */
function tickText(value) {
  const size = Math.abs(value);
  const plain = String(value);
  const short = value.toExponential().replace("e+", "e");
  const isExtreme = size !== 0 && (size < 1e-3 || size >= 1e6);
  return isExtreme && short.length <= plain.length ? short : plain;
}

/**
 * @param {number} low
 * @param {number} high
 * @param {number} count
 * @param {boolean} [integer]
 */
function evenValues(low, high, count, integer) {
  const rough = Math.max((high - low) / count, integer ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  const length = Math.min(Math.floor(high / step) - first + 1, 2 * count);
  const values = Array.from({ length }, (_, place) => (first + place) * step);
  return [...new Set(values.map((value) => Number(value.toPrecision(15))))];
}

/**
 * @param {number} low
 * @param {number} high
 * @param {number} count
 */
function logValues(low, high, count) {
  const decades = Math.log10(high) - Math.log10(low);
  const stride = Math.ceil(decades / count);
  let factors = [1];
  if (2 * decades <= count || decades < 2) factors = [1, 3];
  if (3 * decades <= count) factors = [1, 2, 5];
  const values = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power += stride) {
    values.push(...factors.map((factor) => Number(`${factor}e${power}`)));
  }
  return values.filter((value) => value >= low && value <= high);
}

/**
 * Lays out a parameter's values between 0 and 1. Many numbers make a scale. Every other value is
 * an option with a place of its own, before the scale if there is one. So is "not set".
 * @param {(Cell | undefined)[]} cells
 * @returns {{ at: (cell: Cell | undefined) => number, ticks: Tick[], log: boolean }}
 */
export function layOut(cells) {
  const distinct = [...new Set(cells)];
  const numbers = distinct.filter(isDrawable);
  const hasScale = numbers.length > MAX_NUMERIC_OPTIONS;
  const options = [
    ...distinct.filter((cell) => cell === undefined),
    ...distinct.filter((cell) => cell !== undefined && !isDrawable(cell)).sort(),
    ...(hasScale ? [] : numbers.sort((a, b) => a - b)),
  ];
  const floor = hasScale ? Math.min(0.18 * options.length, 0.5) : 1;
  const gap = floor / options.length;
  const places = new Map(
    options.map((option, place) => [option, gap * (hasScale ? place : place + 0.5)]),
  );
  const ticks = optionTicks(places, hasScale ? 3 : MAX_OPTION_TICKS);
  if (!hasScale) return { at: (cell) => places.get(cell) ?? 0, ticks, log: false };

  const log = suitsLog(numbers);
  const warp = log ? Math.log : Number;
  const [low, high] = extentOf(numbers);
  const onScale = (/** @type {number} */ value) =>
    floor + ((1 - floor) * (warp(value) - warp(low))) / (warp(high) - warp(low) || 1);
  const integer = numbers.every(Number.isInteger);
  for (const { value, text } of roundTicks(low, high, 5, { log, integer })) {
    ticks.push({ value: onScale(value), text });
  }
  return { at: (cell) => places.get(cell) ?? onScale(Number(cell)), ticks, log };
}

/**
 * @param {Map<Cell | undefined, number>} places
 * @param {number} limit
 * @returns {Tick[]}
 */
function optionTicks(places, limit) {
  const stride = Math.ceil(places.size / limit);
  const shown = [...places].filter((_, place) => place % stride === 0);
  const wholes = shown.map(([option]) => (option === undefined ? "not set" : brief(option)));
  return shortLabels(wholes).map((text, place) => ({
    value: shown[place][1],
    text,
    whole: wholes[place],
  }));
}

/** Turns values into pixels along one side of a plot, and back. */
export class Scale {
  start = 0; // the pixels of `low` and of `high`
  end = 1;

  /**
   * @param {Axis} axis
   * @param {(number | null)[]} values
   * @param {[number, number]} [zoom]
   */
  constructor(axis, values, zoom) {
    this.axis = axis;
    this.warp = axis.log ? Math.log10 : Number;
    const range = zoom ?? axis.range;
    const usable = values.filter(isDrawable).map(this.warp).filter(Number.isFinite);
    const [low, high] = range ? range.map(this.warp) : padded(usable);
    this.low = low;
    this.high = high;
  }

  /**
   * Not finite for a value that has no place, such as 0 on a log scale.
   * @param {number | null} value
   */
  pixelOf(value) {
    if (value === null) return NaN;
    const share = (this.warp(value) - this.low) / (this.high - this.low);
    return this.start + share * (this.end - this.start);
  }

  /** @param {number} pixel */
  valueAt(pixel) {
    const share = (pixel - this.start) / (this.end - this.start);
    return this.#unwarp(this.low + share * (this.high - this.low));
  }

  /** @param {number} count */
  ticks(count) {
    const low = this.#unwarp(this.low);
    const high = this.#unwarp(this.high);
    const given = this.axis.ticks?.filter(({ value }) => value >= low && value <= high);
    return given ?? roundTicks(low, high, Math.max(count, 3), this.axis);
  }

  /** @param {number} position */
  #unwarp(position) {
    return this.axis.log ? 10 ** Math.max(Math.min(position, 308), -323) : position;
  }
}

/** @param {number[]} values */
function padded(values) {
  if (!values.length) return [0, 1];
  const [low, high] = extentOf(values);
  const margin = 0.04 * (high - low) || 0.1 * Math.abs(high) || 1;
  return [low - margin, high + margin];
}
