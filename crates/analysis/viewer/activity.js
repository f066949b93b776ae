// The graph of a lane: its weight over time, in the colour of the innermost function or else of the state.

import { blankCanvas, themed } from "viewer/dom.js";
import { extentOf, forEachSample } from "viewer/filter.js";

/** @import { Filter } from "viewer/filter.js" */
/** @import { Model } from "viewer/model.js" */

const BAR_WIDTH = 3;

/** Waits are paler than any function. Each state takes the next hue. */
const STATE_HUES = [25, 260, 320, 180, 90, 140, 290, 220];

/** What a thread can be doing other than running its code, and which of those each kind of sample is, or -1. @param {Model} model */
export function statesOf({ page, isDark }) {
  const namesOfKinds = page.kinds.map(({ wait }) => wait ?? "");
  const names = [...new Set(namesOfKinds.filter(Boolean))].sort();
  const colourOf = (/** @type {string} */ name, /** @type {number} */ at) =>
    name === "blocked" ? themed("line") : `oklch(${isDark ? 0.42 : 0.88} 0.06 ${STATE_HUES[at % STATE_HUES.length]})`;
  const numbers = new Map(names.map((name, at) => [name, at]));
  return { names, colours: names.map(colourOf), ofKinds: namesOfKinds.map((name) => numbers.get(name) ?? -1) };
}

/**
 * The weight of some samples in each bar of a graph, by layer.
 *
 * A trace has no time that is known to be idle, so its bars count calls.
 * @param {Model} model
 * @param {Pick<Filter, "tracks" | "kinds">} part
 * @param {number} width
 */
export function activityOf(model, part, width) {
  const { page, tree, variant } = model;
  const palette = model.palette();
  const states = statesOf(model);
  const count = Math.max(1, Math.ceil(width / BAR_WIDTH));
  const length = (page.end - page.start) / count;
  // After the palette's groups come all the other functions, and then the states.
  const firstState = palette.groups.length + 1;
  const colours = [...[...palette.groups, ""].map((_, group) => palette.mark(group)), ...states.colours];
  const bars = Array.from({ length: count }, () => new Float64Array(colours.length));
  const { measure, liveAt } = model.filter();
  const filter = { ...part, range: null, liveAt, measure: page.mode === "trace" ? model.measures[1] : measure };
  forEachSample(page, filter, (track, at, weight) => {
    const state = states.ofKinds[track.kind.length > 0 ? track.kind[at] : 0];
    const layer = state >= 0 ? firstState + state : palette.groupOf[tree.function[track.nodes[variant][at]]];
    const [from, to] = extentOf(page, track, at);
    const left = (from - page.start) / length;
    const right = (to - page.start) / length;
    for (let bar = Math.max(0, Math.floor(left)); bar < Math.min(count, right); bar++) {
      bars[bar][layer] += (weight * (Math.min(right, bar + 1) - Math.max(left, bar))) / (right - left);
    }
  });
  const heights = bars.map((layers) => layers.reduce((a, b) => a + b));
  const isTime = page.mode === "cpu" || page.mode === "wall";
  return { bars, heights, colours, tallest: Math.max(...heights), mostOfOneThread: isTime ? length : Infinity };
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {ReturnType<typeof activityOf>} activity
 * @param {number} fullHeight
 * @param {number[]} [life] From where to where, as parts of the width, a line is drawn under the bars.
 */
export function drawActivity(canvas, { bars, heights, colours }, fullHeight, life) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const context = blankCanvas(canvas, width, height);
  context.fillStyle = themed("muted");
  if (life) context.fillRect(life[0] * width, height - 1, Math.max(1, (life[1] - life[0]) * width), 1);
  const floor = life ? height - 2 : height;
  bars.forEach((layers, bar) => {
    const [left, right] = [bar, bar + 1].map((edge) => Math.round((edge * width) / bars.length));
    const scale = floor / Math.max(fullHeight, heights[bar]);
    let y = floor;
    layers.forEach((sum, layer) => {
      if (sum === 0) return;
      context.fillStyle = colours[layer];
      context.fillRect(left, (y -= sum * scale), right - left, sum * scale);
    });
  });
}
