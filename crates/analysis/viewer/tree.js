// The call tree. A node's descendants are the nodes from it up to its `end`, so no walk needs to recurse.

/** @import { Page } from "viewer/page.js" */

/** The most functions in a cycle of calls that is recognised as recursion. */
const MAX_CYCLE = 16;

export class Tree {
  /** @param {Page} page */
  constructor({ nodes, sites }) {
    this.size = nodes.site.length;
    this.site = nodes.site;
    this.parent = new Int32Array(this.size);
    this.end = new Int32Array(this.size);
    this.function = new Int32Array(this.size);
    for (let node = 1; node < this.size; node++) {
      let parent = node - 1;
      for (let rise = nodes.rise[node]; rise > 0; rise--) parent = this.parent[parent];
      this.parent[node] = parent;
      this.function[node] = sites.function[nodes.site[node]];
    }
    for (let node = this.size - 1; node >= 0; node--) {
      this.end[node] ||= node + 1;
      this.end[this.parent[node]] ||= this.end[node];
    }
  }

  /** A node and its ancestors, innermost first, without the root. @param {number} node */
  path(node) {
    const path = [];
    for (; node > 0; node = this.parent[node]) path.push(node);
    return path;
  }

  /** @type {Int32Array | undefined} */
  #standIns;

  /**
   * For each node, itself, or the node that ended the first round of a cycle of calls of which it ends the second.
   * That is how `report` folds recursion.
   */
  get standIns() {
    if (this.#standIns) return this.#standIns;
    const { parent, function: func } = this;
    const standIn = new Int32Array(this.size);
    const above = new Int32Array(this.size);
    for (let node = 1; node < this.size; node++) {
      above[node] = standIn[parent[node]];
      standIn[node] = node;
      for (let earlier = above[node], between = 0; earlier > 0 && between < MAX_CYCLE; between++) {
        let matched = func[earlier] === func[node] ? 0 : -1;
        for (let a = above[node], b = above[earlier]; matched >= 0 && matched < between; a = above[a], b = above[b]) {
          matched = b > 0 && func[a] === func[b] ? matched + 1 : -1;
        }
        if (matched >= 0) standIn[node] = earlier;
        earlier = matched >= 0 ? 0 : above[earlier];
      }
    }
    return (this.#standIns = standIn);
  }

  /** The nodes of a function, in order. @param {number} func */
  nodesOf(func) {
    const found = [];
    for (let node = 0; (node = this.function.indexOf(func, node + 1)) > 0;) found.push(node);
    return found;
  }

  /** Those of some nodes, which are in order, that have no ancestor among them. @param {number[]} nodes */
  outermost(nodes) {
    let coveredUpTo = 0;
    return nodes.filter((node) => node >= coveredUpTo && (coveredUpTo = this.end[node]));
  }
}
