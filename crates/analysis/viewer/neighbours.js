// A function's callers and callees, as `report --callers` and `report --tree` have them with `--focus`.
// A stack counts once, however often it holds the function.

/** @import { Tree } from "viewer/tree.js" */
/** @import { Sums } from "viewer/weights.js" */

/**
 * A stack belongs to the innermost of its calls of a function, once recursion is folded.
 * @param {Tree} tree
 * @param {number[]} calls All the function's nodes, in order.
 */
export function innermostCalls(tree, calls) {
  const { parent, end, standIns, function: functionOf } = tree;
  const func = functionOf[calls[0]];
  /** Visits each call with the weight that belongs to it, maybe in several parts. @param {Sums} sums @param {(call: number, weight: number) => void} visit */
  function forEach({ own, total }, visit) {
    /** By the distance from an outermost call. */
    let owners = new Int32Array(0);
    for (let at = 0; at < calls.length;) {
      const top = calls[at++];
      if (!(calls[at] < end[top])) {
        if (total[top] > 0) visit(top, total[top]);
        continue;
      }
      while (calls[at] < end[top]) at++;
      if (owners.length < end[top] - top) owners = new Int32Array(end[top] - top);
      for (let node = top; node < end[top]; node = total[node] > 0 ? node + 1 : end[node]) {
        const inherited = standIns[node] !== node ? standIns[node] : functionOf[node] !== func ? parent[node] : 0;
        owners[node - top] = inherited > 0 ? owners[inherited - top] : node;
        if (own[node] > 0) visit(owners[node - top], own[node]);
      }
    }
  }
  return {
    forEach,
    callerOf: (/** @type {number} */ node) => standIns[parent[node]],
    /** The weight that belongs to each call, by node. @param {Sums} sums */
    carry(sums) {
      const carried = new Float64Array(tree.size);
      forEach(sums, (call, weight) => (carried[call] += weight));
      return carried;
    },
  };
}

/** The weight of each caller, by function. @param {Tree} tree @param {number[]} calls @param {Sums} sums @param {number} functions */
export function callerWeights(tree, calls, sums, functions) {
  const weights = new Float64Array(functions);
  const { forEach, callerOf } = innermostCalls(tree, calls);
  forEach(sums, (call, weight) => (weights[tree.function[callerOf(call)]] += weight));
  weights[0] = 0;
  return weights;
}

/**
 * The weight of each callee, by function: of the first other function under the outermost call.
 * @param {Tree} tree @param {number[]} calls @param {Sums} sums @param {number} functions
 */
export function calleeWeights(tree, calls, { total }, functions) {
  const weights = new Float64Array(functions);
  for (const top of tree.outermost(calls)) {
    for (let node = top + 1; node < tree.end[top];) {
      const isRecursion = tree.function[node] === tree.function[top];
      if (!isRecursion) weights[tree.function[node]] += total[node];
      node = isRecursion ? node + 1 : tree.end[node];
    }
  }
  return weights;
}
