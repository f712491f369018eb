// The page's copy of a run. Rows come once, and then only those that change. Curves and details
// are fetched when something is to show them, and again when their trial has changed.

import { ask } from "./source.js";

const MAX_BATCH = 1000; // the most curves in one request

/**
 * @template {Keyed} Item
 * @param {Map<number, Item>} items
 * @param {Item[]} changed
 */
function merge(items, changed) {
  for (const item of changed.sort((a, b) => a.key - b.key)) {
    if (item.gone) items.delete(item.key);
    else items.set(item.key, item);
  }
}

export class Run {
  /** @type {Map<number, Row>} */
  rows = new Map();
  /** @type {Map<number, Span>} */
  spans = new Map();
  /** @type {Map<number, Link>} */
  links = new Map();
  /** @type {Set<string>} */
  paramNames = new Set();
  /** @type {Set<string>} */
  factNames = new Set();
  version = 0;

  /** @type {Map<string, { stamp: unknown, value: any }>} */
  #fetched = new Map();
  /** @type {Set<string>} */
  #underWay = new Set();
  #onArrival;

  /**
   * @param {string} key
   * @param {Changes} first
   * @param {(error?: Error) => void} onArrival is called when something that was asked for is here
   */
  constructor(key, first, onArrival) {
    this.key = key;
    this.epoch = first.epoch;
    this.header = first.header;
    this.#onArrival = onArrival;
    this.apply(first);
  }

  /** @param {Changes} changes */
  apply(changes) {
    this.version = changes.version;
    this.header = changes.header;
    merge(this.rows, changes.rows);
    merge(this.spans, changes.spans);
    merge(this.links, changes.links);
    for (const row of changes.rows.filter((each) => !each.gone)) {
      // A name such as "constructor" must not find what every object inherits.
      for (const cells of [row.params, row.metrics, row.facts]) Object.setPrototypeOf(cells, null);
      for (const name in row.params) this.paramNames.add(name);
      for (const name in row.facts) this.factNames.add(name);
    }
  }

  get isLoading() {
    return this.#underWay.size > 0;
  }

  /** Whether its driver is known or feared to have died. */
  get isLost() {
    return this.header.phase.endsWith("dead");
  }

  /** @param {number} key */
  nameOf(key) {
    return this.rows.get(key)?.name ?? `trial ${key}`;
  }

  /**
   * The curves of these trials, as far as they have come.
   * @param {Row[]} rows
   * @param {{ metric: string, inherited: boolean, points: number }} which
   * @returns {(Curve | null | undefined)[]}
   */
  curves(rows, which) {
    const group = JSON.stringify(which);
    const slotOf = (/** @type {Row} */ row) => `${group} ${row.key}`;
    const stale = rows
      .filter((row) => this.#fetched.get(slotOf(row))?.stamp !== row.version)
      .slice(0, MAX_BATCH);
    if (stale.length) {
      this.#load(group, async () => {
        const trials = stale.map((row) => row.key);
        const { curves } = await ask("curves", { run: this.key, trials, ...which });
        for (const [place, row] of stale.entries()) {
          this.#fetched.set(slotOf(row), { stamp: row.version, value: curves[place] });
        }
      });
    }
    return rows.map((row) => this.#fetched.get(slotOf(row))?.value);
  }

  /** @param {Row} row */
  detail(row) {
    return this.cached(`detail ${row.key}`, row.version, () =>
      ask("detail", { run: this.key, trial: row.key }),
    );
  }

  /**
   * The last value fetched for a slot, if any. It is fetched again whenever `stamp` changes.
   * @template Value
   * @param {string} slot
   * @param {unknown} stamp
   * @param {() => Promise<Value>} fetchValue
   * @returns {Value | undefined}
   */
  cached(slot, stamp, fetchValue) {
    if (this.#fetched.get(slot)?.stamp !== stamp) {
      this.#load(slot, async () => {
        this.#fetched.set(slot, { stamp, value: await fetchValue() });
      });
    }
    return this.#fetched.get(slot)?.value;
  }

  /**
   * Starts a request, unless one of the same name is under way.
   * @param {string} name
   * @param {() => Promise<void>} request
   */
  #load(name, request) {
    if (this.#underWay.has(name)) return;
    this.#underWay.add(name);
    request()
      .finally(() => this.#underWay.delete(name))
      .then(() => this.#onArrival(), this.#onArrival);
  }
}
