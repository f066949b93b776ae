// The rows of one thread in the chart: its calls if it was traced, and otherwise its samples side by side.

import { firstWhere } from "./page.js";

/** @import { Lane, Track } from "./page.js" */
/** @import { Cell } from "./surface.js" */
/** @import { Tree } from "./tree.js" */

/** @typedef {Cell & {start: number, end: number}} Span */
/** @typedef {{start: number, end: number, width: number, mostRows: number}} Viewport */

/** The calls at each depth of a lane. @type {WeakMap<Lane, number[][]>} */
const laneLevels = new WeakMap();

/** @param {Lane} lane @param {Viewport} viewport */
export function callRows(lane, { start, end, width, mostRows }) {
  const scale = width / (end - start);
  const endOf = (/** @type {number} */ call) => lane.start[call] + lane.duration[call];
  const rows = [];
  for (const calls of levelsOf(lane)) {
    /** @type {Span[]} */
    const row = [];
    // A pixel shows one call, so the work is bounded by the width and not by the number of calls.
    for (let x = 0, at = -1; x < width;) {
      const time = start + x / scale;
      at = Math.max(
        at + 1,
        firstWhere(calls.length, (at) => endOf(calls[at]) > time),
      );
      const call = calls[at];
      if (call === undefined || lane.start[call] > end) break;
      const left = Math.max(x, (lane.start[call] - start) * scale);
      x = Math.max(left + 1, Math.min(width, (endOf(call) - start) * scale));
      row.push({ x: left, width: x - left, function: lane.function[call], start: lane.start[call], end: endOf(call) });
    }
    if (row.length > 0 && rows.push(row) >= mostRows) break;
  }
  return rows;
}

/** @param {Lane} lane */
function levelsOf(lane) {
  let levels = laneLevels.get(lane);
  if (!levels) {
    /** @type {number[][]} */
    const sparse = [];
    lane.depth.forEach((depth, call) => (sparse[depth] ??= []).push(call));
    laneLevels.set(lane, (levels = sparse.filter(Boolean)));
  }
  return levels;
}

/**
 * A sample stands for the time that leads up to it. Frames that neighbouring samples share are joined.
 * @param {Tree} tree
 * @param {number[]} inlinedSites
 * @param {Track} track
 * @param {Viewport} viewport
 */
export function sampleRows(tree, inlinedSites, { time, node, weight }, { start, end, width, mostRows }) {
  const pixel = (end - start) / width;
  /** @type {Span[][]} */
  const rows = [];
  for (let x = 0; x < width;) {
    const from = start + x * pixel;
    const at = firstWhere(time.length, (at) => time[at] > from);
    if (at === time.length) break;
    // Samples come a little early or late, and a gap that small is not a pause.
    const left = Math.max(x, Math.floor((time[at] - 1.5 * weight[at] - start) / pixel));
    if (left >= width) break;
    x = Math.max(left + 1, Math.min(width, Math.ceil((time[at] - start) / pixel)));
    const [frames, until] = [tree.path(node[at]), start + x * pixel];
    let isShared = true;
    for (let depth = 0; depth < Math.min(frames.length, mostRows); depth++) {
      const [frame, row] = [frames[frames.length - 1 - depth], (rows[depth] ??= [])];
      const [last, func] = [row.at(-1), tree.function[frame]];
      isShared &&= last?.function === func && last.x + last.width === left;
      if (isShared && last) {
        last.width = x - last.x;
        last.end = until;
      } else {
        const inlined = inlinedSites[tree.site[frame]] === 1;
        row.push({ x: left, width: x - left, function: func, inlined, start: start + left * pixel, end: until });
      }
    }
  }
  return rows;
}
