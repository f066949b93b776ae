// What the timeline draws: an axis, the activity of threads, and live memory.

import { blankCanvas, themed } from "./dom.js";
import { moment } from "./format.js";
import { STATE } from "./page.js";
import { forEachSample, isBlocked } from "./weights.js";

/** @import { Model } from "./model.js" */
/** @import { Track } from "./page.js" */
/** @import { Range } from "./range.js" */

const AXIS_HEIGHT = 18;
const BAR_WIDTH = 3;

/** @param {HTMLCanvasElement} canvas @param {number} width @param {Range} range */
export function drawAxis(canvas, width, [start, end]) {
  const context = blankCanvas(canvas, width, AXIS_HEIGHT);
  const least = Math.max(1, ((end - start) * 100) / width);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  [context.font, context.fillStyle] = [`11px ${themed("font")}`, themed("muted")];
  for (let time = Math.ceil(start / step) * step; time < end; time += step) {
    const x = Math.round(((time - start) / (end - start)) * width);
    context.fillRect(x, 6, 1, AXIS_HEIGHT);
    context.fillText(moment(time, step), x + 4, 14);
  }
}

/**
 * Draws the weight of some threads over time, stacked by the colour of the innermost function.
 * @param {Model} model
 * @param {Track[]} tracks
 * @param {HTMLCanvasElement} canvas
 */
export function drawActivity(model, tracks, canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const { page, tree, end } = model;
  const palette = model.palette();
  const bars = Math.ceil(width / BAR_WIDTH);
  const span = (end + 1) / bars;
  // After the palette's groups come all the other functions, and then blocked time.
  const colours = [...[...palette.groups, ""].map((_, group) => palette.mark(group)), themed("line")];
  const sums = new Float64Array(bars * colours.length);
  const isTime = page.unit === "nanoseconds" && page.mode !== "event";
  forEachSample({ ...model.filter(), tracks, range: null }, ({ time, weight, node, state }, at) => {
    const layer =
      state.length > 0 && isBlocked(state[at]) ? colours.length - 1 : palette.groupOf[tree.function[node[at]]];
    const last = Math.floor(time[at] / span);
    // Time is spread over the stretch that leads up to the sample.
    const begin = isTime ? time[at] - weight[at] : time[at];
    let rest = weight[at];
    for (let bar = Math.max(0, Math.floor(begin / span)); bar < last; bar++) {
      const part = Math.min(span, (bar + 1) * span - begin);
      sums[bar * colours.length + layer] += part;
      rest -= part;
    }
    sums[last * colours.length + layer] += begin < 0 ? Math.min(rest, time[at] - last * span) : rest;
  });
  const stacks = Array.from({ length: bars }, (_, bar) =>
    sums.subarray(bar * colours.length, (bar + 1) * colours.length),
  );
  const tallest = Math.max(...stacks.map((layers) => layers.reduce((a, b) => a + b)));
  // One thread's full height is one processor.
  const scale = height / (isTime ? (tracks.length === 1 ? span : Math.max(span, tallest)) : tallest);
  const context = blankCanvas(canvas, width, height);
  stacks.forEach((layers, bar) => {
    const [left, right] = [bar, bar + 1].map((edge) => Math.round((edge * width) / bars));
    const fitting = Math.min(scale, height / layers.reduce((a, b) => a + b));
    let y = height;
    layers.forEach((sum, layer) => {
      if (sum === 0) return;
      context.fillStyle = colours[layer];
      context.fillRect(left, (y -= sum * fitting), right - left, Math.max(0.5, sum * fitting));
    });
  });
}

/** Draws the bytes that are live over time, of those that the chosen threads allocated. @param {Model} model @param {HTMLCanvasElement} canvas */
export function drawLiveMemory(model, canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const changes = new Float64Array(Math.floor(model.end / model.page.tick) + 1);
  forEachSample({ ...model.filter(), range: null }, ({ time, weight, life, state }, at) => {
    const tick = time[at] / model.page.tick;
    changes[tick] += weight[at];
    if (!(state[at] & STATE.neverFreed)) changes[tick + life[at]] -= weight[at];
  });
  // A pixel shows the highest level within it, so that no short peak is lost.
  const levels = new Float64Array(width);
  let [level, tick] = [0, 0];
  for (let x = 0; x < width; x++) {
    levels[x] = level;
    for (; tick < ((x + 1) * changes.length) / width && tick < changes.length; tick++) {
      levels[x] = Math.max(levels[x], (level += changes[tick]));
    }
  }
  const highest = Math.max(1, ...levels);
  const context = blankCanvas(canvas, width, height);
  context.fillStyle = themed("memory");
  levels.forEach((bytes, x) => context.fillRect(x, height, 1, (-bytes / highest) * height));
  return levels;
}
