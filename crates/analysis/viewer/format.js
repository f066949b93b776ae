// Numbers as `emberprof report` writes them.

/** @import { Unit } from "viewer/page.js" */

const UNIT_NAMES = { nanoseconds: ["ns", "µs", "ms", "s"], bytes: ["B", "kB", "MB", "GB", "TB"] };

/** @param {number} value */
export function grouped(value) {
  return String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ",");
}

/** A weight to three figures. @param {number} weight @param {Unit} unit */
export function amount(weight, unit) {
  if (unit === "count") return grouped(weight);
  const names = UNIT_NAMES[unit];
  let [value, step] = [weight, 0];
  for (; value >= 999.5 && step + 1 < names.length; step++) value /= 1000;
  return `${value.toFixed(step === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2)} ${names[step]}`;
}

/** @param {number} change @param {Unit} unit */
export function signed(change, unit) {
  return `${change >= 0.5 ? "+" : change <= -0.5 ? "−" : ""}${amount(Math.abs(change), unit)}`;
}

/** Only all rounds to `100.0%`, and only nothing to `0.0%`. @param {number} part @param {number} whole */
export function percent(part, whole) {
  const share = whole === 0 ? 0 : (100 * part) / whole;
  return share > 0 && share < 0.05 ? "<0.1%" : `${(part < whole ? Math.min(share, 99.9) : share).toFixed(1)}%`;
}

/**
 * A moment of the run, with enough figures to tell it from one that is `precision` away.
 * @param {number} time
 * @param {number} precision
 */
export function moment(time, precision) {
  const step = Math.min(3, Math.floor(Math.log10(Math.max(1, time, precision)) / 3));
  const decimals = Math.max(0, Math.ceil(3 * step - Math.log10(Math.max(1, precision)) - 1e-9));
  return time === 0 ? "0" : `${(time / 1000 ** step).toFixed(decimals)} ${UNIT_NAMES.nanoseconds[step]}`;
}
