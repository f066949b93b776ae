// The boxes of a flame graph. A box merges the nodes that have the same path of functions, and finds its children
// only when they are asked for, so the cost of a graph is that of its visible part.

import { innermostCalls } from "viewer/neighbours.js";

/** @import { Tree } from "viewer/tree.js" */
/** @import { Sums } from "viewer/weights.js" */

export class Box {
  weight = 0;
  /** The weight in the earlier of two profiles. */
  base = 0;
  /** Whether every one of its nodes was inlined. */
  inlined = true;
  /** Pairs of a node and the node whose weight it carries, which in an inverted graph is a descendant. */
  members = /** @type {number[]} */ ([]);
  children = /** @type {Box[] | null} */ (null);
  /** The variance of the change from `base` to `weight`. */
  variance = 0;

  /** @param {number} func @param {Box | null} parent @param {number} origin */
  constructor(func, parent, origin) {
    this.function = func;
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    /** A node from which `depth` steps towards the root spell the box's path. */
    this.origin = origin;
  }
}

export class Graph {
  /**
   * @param {Tree} tree
   * @param {number[]} inlinedSites
   * @param {{weights: Sums, base: Sums | null, variances: Sums | null, inverted: boolean, merged: number}} options
   *   `merged` is a function, whose calls make the one top box, or 0.
   */
  constructor(tree, inlinedSites, { weights, base, variances, inverted, merged }) {
    this.tree = tree;
    this.inlinedSites = inlinedSites;
    this.inverted = inverted;
    const calls = merged ? tree.nodesOf(merged) : [];
    const callers = inverted && merged ? innermostCalls(tree, calls) : null;
    /** The node that a box's next one in an inverted graph is made of. @type {(node: number) => number} */
    this.callerOf = callers?.callerOf ?? ((node) => tree.parent[node]);
    const carried = (/** @type {Sums} */ sums) => (callers ? callers.carry(sums) : inverted ? sums.own : sums.total);
    this.weights = carried(weights);
    this.baseWeights = base && carried(base);
    this.variances = variances && carried(variances);
    this.root = Object.assign(new Box(0, null, 0), {
      weight: weights.total[0],
      base: base?.total[0] ?? 0,
      variance: variances?.total[0] ?? 0,
      inlined: false,
    });
    if (merged) {
      this.#group(this.root, (add) => (callers ? calls : tree.outermost(calls)).forEach((node) => add(node, node)));
    } else if (inverted) {
      this.#group(this.root, (add) => tree.parent.forEach((_, node) => add(node, node)));
    } else {
      this.root.members = [0, 0];
    }
  }

  /** The heaviest comes first. @param {Box} box */
  children(box) {
    const { members } = box;
    const { end } = this.tree;
    return (
      box.children ??
      this.#group(box, (add) => {
        for (let at = 0; at < members.length; at += 2) {
          const node = members[at];
          if (this.inverted) add(this.callerOf(node), members[at + 1]);
          else for (let child = node + 1; child < end[node]; child = end[child]) add(child, child);
        }
      })
    );
  }

  /** The boxes from the root to the one with this origin and depth, as far as they exist. */
  pathTo(origin = 0, depth = 0) {
    const nodes = [];
    for (let node = origin; node > 0 && node < this.tree.size && nodes.length < depth; node = this.callerOf(node)) {
      nodes.push(node);
    }
    const path = [this.root];
    for (const node of this.inverted ? nodes : nodes.reverse()) {
      const next = this.children(path[path.length - 1]).find((box) => box.function === this.tree.function[node]);
      if (!next) break;
      path.push(next);
    }
    return path;
  }

  /**
   * Makes a box's children of the members that `offer` adds.
   * @param {Box} box
   * @param {(add: (node: number, origin: number) => void) => void} offer
   */
  #group(box, offer) {
    const { tree, weights, baseWeights, variances, inlinedSites } = this;
    /** @type {Map<number, Box>} */
    const children = new Map();
    offer((node, origin) => {
      const weight = weights[origin];
      const base = baseWeights ? baseWeights[origin] : 0;
      if (node === 0 || weight + base === 0) return;
      const func = tree.function[node];
      let child = children.get(func);
      if (!child) children.set(func, (child = new Box(func, box, origin)));
      child.weight += weight;
      child.base += base;
      if (variances) child.variance += variances[origin];
      child.inlined &&= inlinedSites[tree.site[node]] === 1;
      child.members.push(node, origin);
    });
    box.members = [];
    return (box.children = [...children.values()].sort((a, b) => b.weight + b.base - a.weight - a.base));
  }
}
