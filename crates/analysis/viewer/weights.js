// Sums of samples by node, and of nodes by function, caller or line.

import { forEachSample } from "viewer/filter.js";

/** @import { Filter } from "viewer/filter.js" */
/** @import { Page } from "viewer/page.js" */
/** @import { Tree } from "viewer/tree.js" */

/**
 * Each is by node or by key. By node, `count` is empty where there are no calls or allocations to count.
 * @typedef {{own: Float64Array, total: Float64Array, count: Float64Array}} Sums
 */

/** Room for the sums of each node. @param {Tree} tree @param {boolean} hasCounts @returns {Sums} */
export function blankSums({ size }, hasCounts) {
  // Filling makes the system provide the memory now, which for a million nodes takes as long as a zoom may.
  const blank = (/** @type {number} */ length) => new Float64Array(length).fill(0);
  return { own: blank(size), total: blank(size), count: blank(hasCounts ? size : 0) };
}

/** Adds samples to their nodes in one variant. @param {Page} page @param {Filter} filter @param {number} variant @param {Sums} sums */
export function addSamples(page, filter, variant, { own, count }) {
  const hasCounts = count.length > 0;
  forEachSample(page, filter, (track, at, weight) => {
    const node = track.nodes[variant][at];
    own[node] += weight;
    if (hasCounts) count[node] += track.count[at];
  });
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
 * @param {ArrayLike<number>} keyOf By node.
 * @param {number[]} [among] The only nodes to look at, in order.
 * @returns {Sums}
 */
export function tally({ size, end }, nodes, keys, keyOf, among) {
  const own = new Float64Array(keys);
  const total = new Float64Array(keys);
  const count = new Float64Array(keys);
  const countedUpTo = new Int32Array(keys);
  const { own: nodeOwn, total: nodeTotal, count: nodeCount } = nodes;
  const hasCounts = nodeCount.length > 0;
  for (let at = among ? 0 : 1, past = among?.length ?? size; at < past; at++) {
    const node = among ? among[at] : at;
    if (nodeTotal[node] === 0 && !hasCounts) {
      // A range of time leaves most of a large tree without weight.
      if (!among) at = end[node] - 1;
      continue;
    }
    const key = keyOf[node];
    own[key] += nodeOwn[node];
    if (hasCounts) count[key] += nodeCount[node];
    if (node < countedUpTo[key]) continue;
    total[key] += nodeTotal[node];
    countedUpTo[key] = end[node];
  }
  return { own, total, count };
}

/** The weight of the stacks that hold one of some functions. @param {Tree} tree @param {Sums} nodes @param {boolean[]} functions */
export function weightThrough(tree, { total }, functions) {
  let sum = 0;
  for (let node = 1; node < tree.size;) {
    const isFound = functions[tree.function[node]];
    if (isFound) sum += total[node];
    node = isFound || total[node] === 0 ? tree.end[node] : node + 1;
  }
  return sum;
}
