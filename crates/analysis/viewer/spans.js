// The rows of one thread in the chart: its calls if it was traced, and otherwise its samples side by side.
// A pixel shows whatever lasts longest in it.

import { extentOf } from "viewer/filter.js";
import { firstWhere } from "viewer/page.js";

/** @import { Call } from "viewer/calls.js" */
/** @import { Model } from "viewer/model.js" */
/** @import { Lane, Track } from "viewer/page.js" */
/** @import { Cell } from "viewer/surface.js" */

/** @typedef {Cell & {start: number, end: number, call?: Call}} Span */
/** @typedef {{start: number, end: number, width: number, mostRows: number}} Viewport */

/** Samples come a little early or late, and a gap of this part of one is not a pause. */
const JITTER = 0.5;

/** The calls at each depth of a lane. @type {WeakMap<Lane, number[][]>} */
const laneLevels = new WeakMap();

/** @param {Lane} lane @param {Viewport} viewport @param {Call | null} chosen */
export function callRows(lane, { start, end, width, mostRows }, chosen) {
  const scale = width / (end - start);
  const endOf = (/** @type {number} */ call) => lane.start[call] + lane.duration[call];
  const rows = [];
  for (const calls of levelsOf(lane)) {
    /** @type {Span[]} */
    const row = [];
    let at = firstWhere(calls.length, (at) => endOf(calls[at]) > start);
    for (let x = 0; x < width && at < calls.length && lane.start[calls[at]] <= end;) {
      const pixelEnd = start + (Math.max(x, (lane.start[calls[at]] - start) * scale) + 1) / scale;
      let call = calls[at++];
      for (; at < calls.length && lane.start[calls[at]] < pixelEnd; at++) {
        if (lane.duration[calls[at]] > lane.duration[call]) call = calls[at];
      }
      const left = Math.max(x, (lane.start[call] - start) * scale);
      x = Math.max(left + 1, Math.min(width, (endOf(call) - start) * scale));
      row.push({
        x: left,
        width: x - left,
        function: lane.function[call],
        start: lane.start[call],
        end: endOf(call),
        call: { lane, at: call },
        chosen: chosen ? chosen.lane === lane && chosen.at === call : undefined,
      });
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

/** The sample that each pixel shows, or -1. @param {Model} model @param {Track} track @param {Viewport} viewport */
function samplesOfPixels(model, track, { start, end, width }) {
  const { time, reach, span, kind, weight } = track;
  const { kinds } = model.filter();
  const scale = width / (end - start);
  const shown = new Int32Array(width).fill(-1);
  const longest = new Float64Array(width);
  const past = Math.min(time.length, firstWhere(time.length, (at) => time[at] >= end) + 1);
  for (let at = firstWhere(past, (at) => reach[at] + model.page.tick > start); at < past; at++) {
    if (!kinds[kind.length > 0 ? kind[at] : 0]) continue;
    const [opening, to] = extentOf(model.page, track, at);
    // Kernel time that was measured over a stretch fills only a part of it, and gives way to the samples there.
    const isThin = 2 * weight[at] < span[at];
    const from = isThin ? to - weight[at] : opening;
    const slack = span[at] > 0 ? 0 : JITTER * weight[at];
    const first = Math.max(0, Math.floor((from - slack - start) * scale));
    for (let x = first; x < Math.min(width, (to - start) * scale); x++) {
      // A pixel that only the slack reaches goes to any sample that really covers it.
      const overlap = Math.min(x + 1, (to - start) * scale) - Math.max(x, (from - start) * scale);
      const covered = isThin ? 1e-7 : Math.max(1e-6, overlap);
      if (covered <= longest[x]) continue;
      longest[x] = covered;
      shown[x] = at;
    }
    // Samples of CPU time are alike, so one of those in a pixel is as good as another.
    if (span.length === 0 && (to - from) * scale < 0.25) {
      const nextPixel = start + (Math.floor((to - start) * scale) + 1) / scale;
      at = Math.max(at, firstWhere(past, (at) => time[at] > nextPixel) - 1);
    }
  }
  return shown;
}

/** Frames that neighbouring samples share are joined. @param {Model} model @param {Track} track @param {Viewport} viewport */
export function sampleRows(model, track, viewport) {
  const { tree, page, variant } = model;
  const { start, end, width, mostRows } = viewport;
  const timeAt = (/** @type {number} */ x) => start + (x * (end - start)) / width;
  const shown = samplesOfPixels(model, track, viewport);
  /** @type {Span[][]} */
  const rows = [];
  for (let left = 0, right = 1; left < width; left = right++) {
    while (right < width && shown[right] === shown[left]) right++;
    if (shown[left] < 0) continue;
    const frames = tree.path(track.nodes[variant][shown[left]]);
    let isShared = true;
    for (let depth = 0; depth < Math.min(frames.length, mostRows); depth++) {
      const frame = frames[frames.length - 1 - depth];
      const func = tree.function[frame];
      const row = (rows[depth] ??= []);
      const last = row.at(-1);
      isShared &&= last?.function === func && last.x + last.width === left;
      if (isShared && last) {
        last.width = right - last.x;
        last.end = timeAt(right);
      } else {
        const inlined = page.sites.inlined[tree.site[frame]] === 1;
        row.push({ x: left, width: right - left, function: func, inlined, start: timeAt(left), end: timeAt(right) });
      }
    }
  }
  return rows;
}
