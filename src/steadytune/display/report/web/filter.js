// Reads a filter such as `lr < 1e-3 batch=512 failed`. A trial must pass all of its terms.

import { brief, exact } from "./format.js";

const QUOTED = String.raw`"[^"]*"|'[^']*'`;
const TERM = new RegExp(
  String.raw`(${QUOTED}|[^\s,<>=!]+)` +
    String.raw`(?:\s*(<=|>=|!=|==|=|<|>)\s*(${QUOTED}|\[.*?\]+|\(.*?\)+|[^\s,]*))?`,
  "g",
);

const STATUS_WORDS = new Map([
  ["failed", "ERROR"],
  ["error", "ERROR"],
  ["finished", "TERMINATED"],
  ["terminated", "TERMINATED"],
  ["running", "RUNNING"],
  ["paused", "PAUSED"],
  ["pending", "PENDING"],
  ["interrupted", "INTERRUPTED"],
]);

/** @type {Record<string, (a: number, b: number) => boolean>} */
const ORDERINGS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};

/**
 * A cell as a number, which is NaN if it holds none.
 * @param {Cell | null | undefined} value
 */
export function numberIn(value) {
  if (value === "inf") return Infinity;
  if (value === "-inf") return -Infinity;
  return typeof value === "number" ? value : NaN;
}

/**
 * Throws an Error that says what is wrong with a filter that cannot be read.
 * @param {string} text
 * @param {Column[]} columns
 * @param {Set<number>} picked
 * @returns {(row: Row) => boolean}
 */
export function parseFilter(text, columns, picked) {
  if (/[<>=]/.test(text.replace(TERM, ""))) {
    throw new Error("Compare one name with one value, as in: lr > 1e-4 lr < 1e-3");
  }
  const tests = [...text.matchAll(TERM)]
    .filter(([term]) => term.toLowerCase() !== "and")
    .map(([, name, sign, value]) =>
      sign
        ? comparison(columnNamed(unquoted(name), columns), sign, unquoted(value))
        : wordTest(name, columns, picked),
    );
  return (row) => tests.every((test) => test(row));
}

/** @param {string} text */
function unquoted(text) {
  return /^(["']).*\1$/s.test(text) ? text.slice(1, -1) : text;
}

/**
 * The column with this title, or the only one whose nested name ends with it.
 * @param {string} name
 * @param {Column[]} columns
 */
function columnNamed(name, columns) {
  const named =
    columns.find((column) => column.id === name) ?? columns.find((column) => column.title === name);
  const nested = columns.filter((column) => column.title.endsWith(`/${name}`));
  if (named) return named;
  if (nested.length === 1) return nested[0];
  if (nested.length) throw new Error(`${name} may be ${nested[0].title} or ${nested[1].title}.`);
  throw new Error(`No column is named ${name}. To search for a text, put it in quotes.`);
}

/**
 * @param {Column} column
 * @param {string} sign
 * @param {string} wanted
 * @returns {(row: Row) => boolean}
 */
function comparison(column, sign, wanted) {
  if (!wanted) throw new Error(`Give a value after ${column.title} ${sign}`);
  const number = wanted.endsWith("inf") ? numberIn(wanted) : Number(wanted);
  if (sign in ORDERINGS) {
    if (Number.isNaN(number)) throw new Error(`${sign} takes a number, and ${wanted} is none.`);
    return (row) => ORDERINGS[sign](numberIn(column.of(row)), number);
  }
  const bare = (/** @type {string} */ text) => text.toLowerCase().replaceAll(" ", "");
  const status = column.id === "status" ? STATUS_WORDS.get(wanted.toLowerCase()) : undefined;
  const text = bare(status ?? wanted);
  const isEqual = (/** @type {Cell | null | undefined} */ value) =>
    value === number || bare(exact(value)) === text || bare(brief(value)) === text;
  return (row) => isEqual(column.of(row)) === (sign !== "!=");
}

/**
 * A word alone is a status, "picked", or a text to find in any column.
 * @param {string} word
 * @param {Column[]} columns
 * @param {Set<number>} picked
 * @returns {(row: Row) => boolean}
 */
function wordTest(word, columns, picked) {
  const status = STATUS_WORDS.get(word.toLowerCase());
  if (status) return (row) => row.status === status;
  if (word === "picked") return (row) => picked.has(row.key);
  const text = unquoted(word).toLowerCase();
  return (row) => columns.some((column) => brief(column.of(row)).toLowerCase().includes(text));
}
