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
    const label = moment(time, step);
    if (x + 4 + context.measureText(label).width < width) context.fillText(label, x + 4, 14);
  }
}

/**
 * The weight of some threads in each bar of a graph, by the colour of the innermost function.
 *
 * A trace has no time that is known to be idle, so its bars count calls.
 * @param {Model} model
 * @param {Track[]} tracks
 * @param {number} width
 */
export function activityOf(model, tracks, width) {
  const { page, tree } = model;
  const palette = model.palette();
  const count = Math.max(1, Math.ceil(width / BAR_WIDTH));
  const span = (model.end + 1) / count;
  // After the palette's groups come all the other functions, and then blocked time.
  const colours = [...[...palette.groups, ""].map((_, group) => palette.mark(group)), themed("line")];
  const bars = Array.from({ length: count }, () => new Float64Array(colours.length));
  const isTime = page.mode === "cpu" || page.mode === "wall";
  const measure = page.mode === "trace" ? model.measures[1] : model.filter().measure;
  forEachSample({ ...model.everything, tracks, measure }, ({ time, node, state }, at, weight) => {
    const layer =
      state.length > 0 && isBlocked(state[at]) ? colours.length - 1 : palette.groupOf[tree.function[node[at]]];
    // A sample is spread over the time that leads up to it.
    const length = Math.max(1, isTime ? weight : page.stretch);
    const [begin, end] = [time[at] - length, time[at]];
    for (let bar = Math.max(0, Math.floor(begin / span)); bar * span <= end; bar++) {
      bars[bar][layer] += (weight * (Math.min(end, (bar + 1) * span) - Math.max(begin, bar * span))) / length;
    }
  });
  const heights = bars.map((layers) => layers.reduce((a, b) => a + b));
  return { bars, heights, colours, tallest: Math.max(...heights), mostOfOneThread: isTime ? span : Infinity };
}

/** @param {HTMLCanvasElement} canvas @param {ReturnType<typeof activityOf>} activity @param {number} fullHeight */
export function drawActivity(canvas, { bars, heights, colours }, fullHeight) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const context = blankCanvas(canvas, width, height);
  bars.forEach((layers, bar) => {
    const [left, right] = [bar, bar + 1].map((edge) => Math.round((edge * width) / bars.length));
    const scale = height / Math.max(fullHeight, heights[bar]);
    let y = height;
    layers.forEach((sum, layer) => {
      if (sum === 0) return;
      context.fillStyle = colours[layer];
      context.fillRect(left, (y -= sum * scale), right - left, sum * scale);
    });
  });
}

/** Draws the bytes that are live over time, of those that the chosen threads allocated. @param {Model} model @param {HTMLCanvasElement} canvas */
export function drawLiveMemory(model, canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const changes = new Float64Array(Math.floor(model.end / model.page.tick) + 1);
  forEachSample({ ...model.everything, tracks: model.filter().tracks }, ({ time, weight, life, state }, at) => {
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
