// Sums of samples by node, and of nodes by function, caller or line.

import { firstWhere, STATE } from "./page.js";

/** @import { Page, Track } from "./page.js" */
/** @import { Tree } from "./tree.js" */

/**
 * Each is by node or by key. By node, `count` is empty where there are no calls or allocations to count.
 * @typedef {{own: Float64Array, total: Float64Array, count: Float64Array}} Sums
 */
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
    const past = firstWhere(time.length, (at) => time[at] > end);
    for (let at = firstWhere(past, (at) => time[at] >= start); at < past; at++) {
      if (measure.keeps(state.length > 0 ? state[at] : 0)) visit(track, at, weights[at]);
    }
  }
}

/** Room for the sums of each node. @param {Tree} tree @param {boolean} hasCounts @returns {Sums} */
export function blankSums({ size }, hasCounts) {
  // Filling makes the system provide the memory now, which for a million nodes takes as long as a zoom may.
  const blank = (/** @type {number} */ length) => new Float64Array(length).fill(0);
  return { own: blank(size), total: blank(size), count: blank(hasCounts ? size : 0) };
}

/** Sums samples by node, in the arrays of `room`. @param {Tree} tree @param {Filter} filter @param {Sums} room */
export function weigh(tree, filter, room) {
  const [own, count] = [room.own.fill(0), room.count.fill(0)];
  forEachSample(filter, (track, at, weight) => {
    own[track.node[at]] += weight;
    if (count.length > 0) count[track.node[at]] += track.count[at];
  });
  return withTotals(tree, room);
}

/** Works out the totals from the nodes' own weights. @param {Tree} tree @param {Sums} sums @returns {Sums} */
export function withTotals({ parent }, { own, total, count }) {
  total.set(own);
  for (let node = total.length - 1; node > 0; node--) if (total[node] > 0) total[parent[node]] += total[node];
  return { own, total, count };
}

/**
 * Sums nodes by a key. A stack counts once in a key's total, however often it holds that key.
 * @param {Tree} tree
 * @param {Sums} nodes
 * @param {number} keys
 * @param {(node: number) => number} keyOf Negative for a node that does not count.
 * @param {Iterable<number>} [among] The only nodes to look at, in order.
 * @returns {Sums}
 */
export function tally(tree, nodes, keys, keyOf, among) {
  const [own, total, count] = [new Float64Array(keys), new Float64Array(keys), new Float64Array(keys)];
  const [countedUpTo, hasCounts] = [new Int32Array(keys), nodes.count.length > 0];

  /** @param {number} node */
  function add(node) {
    const key = keyOf(node);
    if (key < 0) return;
    own[key] += nodes.own[node];
    if (hasCounts) count[key] += nodes.count[node];
    if (node < countedUpTo[key]) return;
    total[key] += nodes.total[node];
    countedUpTo[key] = tree.end[node];
  }

  for (const node of among ?? []) add(node);
  for (let node = 1; !among && node < tree.size;) {
    // A range of time leaves most of a large tree without weight.
    if (nodes.total[node] > 0 || hasCounts) add(node++);
    else node = tree.end[node];
  }
  return { own, total, count };
}
