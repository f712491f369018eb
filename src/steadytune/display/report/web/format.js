// Values as text.

const MAX_LABEL = 22;

/**
 * A cell in full. A missing value is blank.
 * @param {Cell | null | undefined} value
 */
export function exact(value) {
  const isTiny = typeof value === "number" && value !== 0 && Math.abs(value) < 1e-4;
  return isTiny ? value.toExponential() : String(value ?? "");
}

/**
 * A cell for a table. Only a number that is long is rounded, and never before its decimal point.
 * @param {Cell | null | undefined} value
 */
export function brief(value) {
  const whole = exact(value);
  if (typeof value !== "number" || whole.length <= 12) return whole;
  const size = Math.abs(value);
  const digits = size >= 1e4 && size < 1e16 ? Math.floor(Math.log10(size)) + 3 : 6;
  const rounded = Number(value.toPrecision(digits));
  // Rounding must not turn 0.99999999999 into a perfect score.
  return Number.isInteger(rounded) && !Number.isInteger(value) ? whole : exact(rounded);
}

/** @param {number} count */
export function grouped(count) {
  return count.toLocaleString("en");
}

/**
 * As in "1 trial" or "2,000 trials".
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * As in "42s", "5m" or "3.5h".
 * @param {number} seconds
 */
export function duration(seconds) {
  if (seconds < 10) return `${seconds.toFixed(1)}s`;
  if (seconds < 100) return `${Math.round(seconds)}s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)}m` : `${(seconds / 3600).toFixed(1)}h`;
}

/**
 * The local date and time, as in "2025-01-31 14:05:00".
 * @param {number} seconds since the epoch
 */
export function dateOf(seconds) {
  return new Date(1000 * seconds).toLocaleString("sv");
}

/**
 * Texts for an axis. Long ones lose the start that they share, and then their middle.
 * @param {string[]} texts
 */
export function shortLabels(texts) {
  const long = texts.filter((text) => text.length > MAX_LABEL).sort();
  const first = long[0] ?? "";
  const last = long.at(-1) ?? "";
  let shared = 0;
  while (long.length > 1 && shared < first.length && first[shared] === last[shared]) shared++;
  const skipped = Math.max(shared - 4, 0);
  return texts.map((text) => {
    if (text.length <= MAX_LABEL) return text;
    const rest = skipped ? `…${text.slice(skipped)}` : text;
    return rest.length <= MAX_LABEL ? rest : `${rest.slice(0, 12)}…${rest.slice(-9)}`;
  });
}
