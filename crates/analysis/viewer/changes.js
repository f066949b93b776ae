// A change between two profiles, in the words of `diff`.

import { el } from "viewer/dom.js";
import { grouped, signed } from "viewer/format.js";

/** @import { Model } from "viewer/model.js" */

/** @typedef {{before: number, after: number, variance: number}} Change */

/** @param {Model} model @param {number} func @param {"own" | "total"} part @returns {Change} */
export function changeOfFunction(model, func, part) {
  const base = model.base();
  return {
    before: base?.functions[part][func] ?? 0,
    after: model.functions()[part][func],
    variance: base?.functionVariances[part][func] ?? 0,
  };
}

/** Whether sampling alone would explain it. @param {Model} model @param {Change} change */
export function isNoise({ page }, { before, after, variance }) {
  return variance > 0 && Math.abs(after - before) <= page.deviations * Math.sqrt(variance);
}

/** @param {Change} change */
function fate({ before, after }) {
  return before === after ? "" : before === 0 ? "new" : after === 0 ? "gone" : "";
}

/** @param {Model} model @param {Change} change */
export function describeChange(model, change) {
  const words = [
    signed(change.after - change.before, model.unit),
    fate(change),
    isNoise(model, change) && "within sampling noise",
  ];
  return words.filter(Boolean).join(" · ");
}

/** The change as a figure, coloured unless it is noise, which `~` marks. @param {Model} model @param {"td" | "span"} tag @param {Change} change */
export function changeCell(model, tag, change) {
  const growth = change.after - change.before;
  const trend = isNoise(model, change) ? "noise" : growth >= 0.5 ? "grew" : growth <= -0.5 ? "shrank" : "";
  const title = `${grouped(growth)} ${model.unit}${trend === "noise" ? ", within sampling noise" : ""}`;
  const words = [fate(change), trend === "noise" && "~", signed(growth, model.unit)];
  return el(tag, { className: `number ${trend}`, title }, words.filter(Boolean).join(" "));
}
