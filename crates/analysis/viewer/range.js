// The selected stretch of time, which the timeline and the chart both move.

import { clamp } from "viewer/dom.js";
import { choose } from "viewer/state.js";

/** @import { Model } from "viewer/model.js" */

/** @typedef {[number, number]} Range */

const MIN_RANGE = 20;

/** The selection, or else the whole run. @param {Model} model @returns {Range} */
export function shownRange(model) {
  return model.range() ?? [model.page.start, model.page.end];
}

/** Moves a range back inside the run. @param {Model} model @param {Range} range @returns {Range} */
export function withinRun({ page }, [start, end]) {
  const length = Math.min(Math.max(end - start, MIN_RANGE), page.end - page.start);
  const first = clamp(start, page.start, page.end - length);
  return [Math.round(first), Math.round(first + length)];
}

/** @param {Range} range @param {number} factor @param {number} centre From 0 to 1. @returns {Range} */
export function stretched([start, end], factor, centre = 0.5) {
  const fixed = start + centre * (end - start);
  return [fixed - (fixed - start) * factor, fixed + (end - fixed) * factor];
}

/** @param {Range} range @param {number} lengths @returns {Range} */
export function shifted([start, end], lengths) {
  return [start + lengths * (end - start), end + lengths * (end - start)];
}

/** The choice that selects a range. @param {Model} model @param {Range} range */
export function rangeChoice(model, range) {
  const [start, end] = withinRun(model, range);
  return { range: start <= model.page.start && end >= model.page.end ? "" : `${start}-${end}` };
}

/** Handles a key that moves the selection, and says whether it was one. @param {Model} model @param {string} key */
export function moveRange(model, key) {
  const range = shownRange(model);
  /** @type {Record<string, Range | undefined>} */
  const moves = {
    "+": stretched(range, 0.5),
    "=": stretched(range, 0.5),
    "-": stretched(range, 2),
    "[": shifted(range, -0.25),
    "]": shifted(range, 0.25),
  };
  const moved = model.hasTimes && moves[key];
  if (moved) choose(rangeChoice(model, moved), model.range() !== null);
  return Boolean(moved);
}
