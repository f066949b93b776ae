// Sums of samples by node, and of nodes by function, caller or line.

import { firstWhere, STATE } from "./page.js";

/** @import { Page, Track } from "./page.js" */
/** @import { Tree } from "./tree.js" */

/** @typedef {{own: Float64Array, total: Float64Array, count: Float64Array}} Sums Each is by node or by key. */
/**
 * @typedef {object} Measure
 * @property {string} key
 * @property {string} name
 * @property {(state: number) => boolean} keeps
 * @property {boolean} [counts] Whether calls or allocations take the place of weights.
 */
/** @typedef {{tracks: Track[], range: [number, number] | null, slack: number, measure: Measure}} Filter */

/** The parts of a profile that can be looked at alone. The first is all of it. @param {Page} page */
export function measuresOf(page) {
  const seen = new Set();
  for (const track of page.tracks) for (const state of track.state) seen.add(state & STATE.activity);
  /** @type {Measure[]} */
  const measures = [{ key: "", name: page.summary.measure, keeps: () => true }];
  const counted = countName(page);
  if (counted) measures.push({ key: "count", name: counted, keeps: () => true, counts: true });
  if (page.mode === "alloc") {
    measures.push({ key: "live", name: "Never freed", keeps: (state) => (state & STATE.neverFreed) > 0 });
    if (page.last > 0)
      measures.push({ key: "peak", name: "Live at peak", keeps: (state) => state >= STATE.liveAtPeak });
  }
  if (seen.has(STATE.blocked)) {
    measures.push({ key: "running", name: "Running", keeps: (state) => !isBlocked(state) });
    measures.push({ key: "blocked", name: "Blocked", keeps: isBlocked });
  }
  if ([...seen].some(isGc)) measures.push({ key: "gc", name: "Garbage collection", keeps: isGc });
  return measures;
}

/** What a profile counts beside its weights, if anything. @param {Page} page */
export function countName({ mode }) {
  return mode === "trace" ? "Calls" : mode === "alloc" ? "Allocations" : "";
}

/** @param {number} state */
export function isBlocked(state) {
  return (state & STATE.activity) === STATE.blocked;
}

/** @param {number} state */
function isGc(state) {
  return (state & STATE.gc) > 0;
}

/**
 * Calls `visit` with each sample that passes the filter. One that is up to `slack` after the range overlaps it.
 * @param {Filter} filter
 * @param {(track: Track, at: number, weight: number) => void} visit
 */
export function forEachSample({ tracks, range, slack, measure }, visit) {
  const [start, end] = range ? [range[0], range[1] + slack] : [0, Infinity];
  for (const track of tracks) {
    const { time, state } = track;
    const weights = measure.counts ? track.count : track.weight;
    for (let at = firstWhere(time.length, (at) => time[at] >= start); at < time.length && time[at] <= end; at++) {
      if (measure.keeps(state.length > 0 ? state[at] : 0)) visit(track, at, weights[at]);
    }
  }
}

/** @param {Tree} tree @param {Filter} filter @returns {Sums} */
export function weigh(tree, filter) {
  const [own, count] = [new Float64Array(tree.size), new Float64Array(tree.size)];
  forEachSample(filter, (track, at, weight) => {
    own[track.node[at]] += weight;
    if (track.count.length > 0) count[track.node[at]] += track.count[at];
  });
  return withTotals(tree, own, count);
}

/** @param {Tree} tree @param {Float64Array} own @param {Float64Array} count @returns {Sums} */
export function withTotals(tree, own, count = new Float64Array(tree.size)) {
  const total = own.slice();
  for (let node = tree.size - 1; node > 0; node--) total[tree.parent[node]] += total[node];
  return { own, total, count };
}

/**
 * Sums nodes by a key. A stack counts once in a key's total, however often it holds that key.
 * @param {Tree} tree
 * @param {Sums} nodes
 * @param {number} keys
 * @param {(node: number) => number} keyOf Negative for a node that does not count.
 * @returns {Sums}
 */
export function tally(tree, nodes, keys, keyOf) {
  const [own, total, count] = [new Float64Array(keys), new Float64Array(keys), new Float64Array(keys)];
  const countedUpTo = new Int32Array(keys);
  for (let node = 1; node < tree.size; node++) {
    const key = keyOf(node);
    if (key < 0) continue;
    own[key] += nodes.own[node];
    count[key] += nodes.count[node];
    if (node < countedUpTo[key]) continue;
    total[key] += nodes.total[node];
    countedUpTo[key] = tree.end[node];
  }
  return { own, total, count };
}
