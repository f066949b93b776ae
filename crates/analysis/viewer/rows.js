// Places the boxes of a flame graph in rows, from the root downwards.
//
// A long run of frames that all have the same weight says nothing of where it went, so its middle is folded to one row.

/** @import { Box, Graph } from "viewer/boxes.js" */
/** @import { Cell } from "viewer/surface.js" */

/** @typedef {Cell & {box: Box, folded?: Box[]}} FlameCell A folded cell's `box` is the last that it stands for. */

const MIN_WIDTH = 0.5;
const MIN_FOLDED = 4;
/** How many callers of the zoomed box are never folded. */
const CALLERS_SHOWN = 3;

/**
 * @param {Graph} graph
 * @param {object} options
 * @param {Box[]} options.path From the root to the zoomed box, all of which take the whole width.
 * @param {"weight" | "base"} options.sizedBy
 * @param {(box: Box) => boolean} options.mayFold
 * @param {number} options.width
 * @param {number} options.mostRows
 */
export function flameRows(graph, { path, sizedBy, mayFold, width, mostRows }) {
  const zoomDepth = path.length - 1;
  const scale = width / (path[zoomDepth][sizedBy] || Infinity);

  /** The boxes under `box` that each have all its width, and that have just one such box under them. @param {Box} box */
  function runUnder(box) {
    const run = [];
    for (let next = soleChild(box); next && mayFold(next);) {
      const after = soleChild(next);
      if (!after || (next.depth <= zoomDepth && next.depth >= zoomDepth - CALLERS_SHOWN)) break;
      run.push(next);
      next = after;
    }
    return run;
  }

  /** @param {Box} box */
  function soleChild(box) {
    if (box.depth < zoomDepth) return path[box.depth + 1];
    const [first] = graph.children(box);
    return first?.weight === box.weight && first.base === box.base ? first : undefined;
  }

  /** @param {FlameCell} cell @param {FlameCell[]} row */
  function addChildren({ box, x, width }, row) {
    const folded = box.depth > 0 ? runUnder(box) : [];
    if (folded.length >= MIN_FOLDED) {
      row.push({ x, width, function: 0, caption: `⋯ ${folded.length} frames`, box: folded[folded.length - 1], folded });
    } else if (box.depth < zoomDepth) {
      row.push(cellOf(path[box.depth + 1], x, width));
    } else {
      for (const child of graph.children(box)) {
        const childWidth = child[sizedBy] * scale;
        if (childWidth >= MIN_WIDTH) row.push(cellOf(child, x, childWidth));
        x += childWidth;
      }
    }
  }

  const rows = [];
  for (let row = [cellOf(graph.root, 0, width)]; row.length > 0 && rows.length < mostRows;) {
    rows.push(row);
    /** @type {FlameCell[]} */
    const next = [];
    for (const cell of row) addChildren(cell, next);
    row = next;
  }
  return rows;
}

/** @param {Box} box @param {number} x @param {number} width @returns {FlameCell} */
function cellOf(box, x, width) {
  return { x, width, function: box.function, inlined: box.inlined, box };
}
