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

  /** The nodes that `matches`, and that have no ancestor that does. @param {(node: number) => boolean} matches */
  outermost(matches) {
    const found = [];
    for (let node = 1; node < this.size; node++) {
      if (!matches(node)) continue;
      found.push(node);
      node = this.end[node] - 1;
    }
    return found;
  }
}
