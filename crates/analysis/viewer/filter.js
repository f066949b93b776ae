// Which samples count, and how much of each. The rules are those of the selection flags of `report`.

import { firstWhere } from "viewer/page.js";
import { numbersIn, state } from "viewer/state.js";

/** @import { Kind, Page, Track } from "viewer/page.js" */
/** @import { Range } from "viewer/range.js" */

/**
 * @typedef {object} Measure
 * @property {string} key
 * @property {string} name
 * @property {(kind: Kind) => boolean} [keeps]
 * @property {boolean} [counts] Whether calls or allocations take the place of weights.
 */

/**
 * @typedef {object} Filter
 * @property {Track[]} tracks
 * @property {Range | null} range From its start up to its end.
 * @property {Measure} measure
 * @property {boolean[]} kinds Whether each is kept.
 * @property {number | null} liveAt The moment at which allocations must be live.
 */

/** The parts of a profile that can be looked at alone. The first is all of it. @param {Page} page */
export function measuresOf(page) {
  /** @type {Measure[]} */
  const measures = [{ key: "", name: page.summary.measure }];
  const counted = countName(page);
  if (counted) measures.push({ key: "count", name: counted, counts: true });
  if (page.mode === "alloc") measures.push({ key: "live", name: "Never freed" });
  if (page.mode === "alloc" && page.end > 0) measures.push({ key: "peak", name: "Live at peak" });
  if (page.kinds.some((kind) => kind.blocked)) {
    measures.push({ key: "running", name: "Running", keeps: (kind) => !kind.blocked });
    measures.push({ key: "blocked", name: "Blocked", keeps: (kind) => kind.blocked });
  }
  if (page.kinds.some((kind) => kind.gc))
    measures.push({ key: "gc", name: "Garbage collection", keeps: (kind) => kind.gc });
  return measures;
}

/** What a profile counts beside its weights, if anything. @param {Page} page */
export function countName({ mode }) {
  return mode === "trace" ? "Calls" : mode === "alloc" ? "Allocations" : "";
}

/** The chosen labels, each as the numbers of its key and its value. @param {Page} page */
export function chosenLabels(page) {
  const labels = state.labels.split(",").map(numbersIn);
  return labels.filter(([key, value]) => page.keys[key]?.values[value] !== undefined);
}

/** A kind is kept if it has one of the labels of each key among them. @param {Page} page @param {Measure} measure @param {number[][]} labels */
export function keptKinds(page, measure, labels) {
  const has = (/** @type {Kind} */ kind, /** @type {number} */ wanted) =>
    labels.some(([key, value]) => key === wanted && (kind.values[key] ?? 0) === value);
  return page.kinds.map((kind) => (measure.keeps?.(kind) ?? true) && labels.every(([key]) => has(kind, key)));
}

/** The tracks of the chosen threads and processes. @param {Page} page */
export function chosenTracks(page) {
  const threads = new Set(numbersIn(state.threads));
  const ofProcesses = new Set(numbersIn(state.processes).flatMap((at) => page.processes[at]?.threads ?? []));
  return page.tracks.filter(
    ({ thread }) => (!state.threads || threads.has(thread)) && (!state.processes || ofProcesses.has(thread)),
  );
}

/** When an allocation was freed. @param {Page} page @param {Track} track @param {number} at */
function freedAt(page, { time, life }, at) {
  return life[at] > 0 ? time[at] + (life[at] - 1) * page.tick : Infinity;
}

/** When its memory went, be it with its process. @param {Page} page @param {Track} track @param {number} at */
export function goneAt(page, track, at) {
  return track.life[at] > 0 ? freedAt(page, track, at) : Math.max(track.time[at], track.released ?? Infinity);
}

/**
 * Calls `visit` with each sample that passes the filter, and the part of its weight that lies in the range.
 * @param {Page} page
 * @param {Filter} filter
 * @param {(track: Track, at: number, weight: number) => void} visit
 */
export function forEachSample(page, { tracks, range, measure, kinds, liveAt }, visit) {
  const [start, end] = range ?? [0, Infinity];
  const endOf = measure.key === "live" ? freedAt : goneAt;
  for (const track of tracks) {
    const { time, reach, offset, span, kind } = track;
    const weights = measure.counts ? track.count : track.weight;
    const hasSpans = span.length > 0;
    const hasKinds = kind.length > 0;
    const past = firstWhere(time.length, (at) => time[at] >= end);
    for (let at = firstWhere(past, (at) => reach[at] >= start); at < past; at++) {
      if (!kinds[hasKinds ? kind[at] : 0]) continue;
      if (liveAt !== null && (time[at] > liveAt || endOf(page, track, at) <= liveAt)) continue;
      if (!hasSpans || span[at] === 0) {
        if (time[at] >= start) visit(track, at, weights[at]);
        continue;
      }
      const began = time[at] + (offset[at] ?? 0);
      const from = Math.max(start - began, 0);
      const to = Math.min(end - began, span[at]);
      if (from >= to) continue;
      visit(
        track,
        at,
        measure.counts ? weights[at] : partOf(weights[at], to, span[at]) - partOf(weights[at], from, span[at]),
      );
    }
  }
}

/** The weight in the first `length` of a span, rounded down. @param {number} weight @param {number} length @param {number} span */
function partOf(weight, length, span) {
  if (weight === span || length === 0) return length;
  return length === span ? weight : Number((BigInt(weight) * BigInt(length)) / BigInt(span));
}

/** The time that a sample is drawn over. One of time with no span stands for what leads up to it. @param {Page} page @param {Track} track @param {number} at @returns {Range} */
export function extentOf(page, { time, offset, span, weight }, at) {
  if (span[at] > 0) return [time[at] + (offset[at] ?? 0), time[at] + (offset[at] ?? 0) + span[at]];
  const isTime = page.unit === "nanoseconds" && page.mode !== "trace";
  return [time[at] - (isTime ? weight[at] : 0), time[at] + page.tick];
}
