// The call tree. A node's descendants are the nodes from it up to its `end`, so no walk needs to recurse.

/** @import { Page } from "./page.js" */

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

  /** The nodes of a function, in order. @param {number} func */
  nodesOf(func) {
    const found = [];
    for (let node = 0; (node = this.function.indexOf(func, node + 1)) > 0;) found.push(node);
    return found;
  }

  /** The children of all these nodes, in order. @param {number[]} nodes */
  childrenOf(nodes) {
    const found = [];
    for (const node of nodes) {
      for (let child = node + 1; child < this.end[node]; child = this.end[child]) found.push(child);
    }
    return Int32Array.from(found).sort();
  }

  /** Those of some nodes, which are in order, that have no ancestor among them. @param {number[]} nodes */
  outermost(nodes) {
    let coveredUpTo = 0;
    return nodes.filter((node) => node >= coveredUpTo && (coveredUpTo = this.end[node]));
  }
}
