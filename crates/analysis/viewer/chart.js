// The flame chart: the stacks of each thread in order of time, over the selected range.

import { el } from "./dom.js";
import { amount, moment } from "./format.js";
import { drawAxis } from "./graphs.js";
import { rangeChoice, shifted, shownRange, stretched, withinRun } from "./range.js";
import { callRows, sampleRows } from "./spans.js";
import { choose } from "./state.js";
import { Surface } from "./surface.js";
import { factList } from "./tooltip.js";

/** @import { Model } from "./model.js" */
/** @import { Range } from "./range.js" */
/** @import { Span } from "./spans.js" */

/** Milliseconds after a turn of the wheel at which the other views follow. */
const SETTLING_TIME = 200;

/** @param {Model} model */
export function hasChart({ page, end }) {
  return page.calls.length > 0 || (end > 0 && !page.base && (page.mode === "cpu" || page.mode === "wall"));
}

/** @param {Model} model */
export function chartView(model) {
  const { page, tree } = model;
  const lanes = new Map(page.calls.map((lane) => [lane.thread, lane]));
  const axis = el("canvas", "axis");
  let range = shownRange(model);
  let settling = 0;

  /** @type {Surface<Span>} */
  const surface = new Surface(model, "Flame chart", {
    layOut(width, mostRows) {
      const [start, end] = range;
      drawAxis(axis, width, range);
      /** @type {Span[][]} */
      const rows = [];
      for (const track of model.filter().tracks) {
        if (rows.length >= mostRows) break;
        const [lane, viewport] = [lanes.get(track.thread), { start, end, width, mostRows }];
        const spans = lane
          ? callRows(lane, viewport)
          : lanes.size > 0
            ? []
            : sampleRows(tree, page.sites.inlined, track, viewport);
        if (spans.length > 0) rows.push([{ x: 0, width, function: 0, caption: track.name, start: 0, end: model.end }]);
        for (const row of spans) rows.push(row);
      }
      return rows;
    },
    colour: (span, palette) => palette.fill(span.function, span.inlined),
    describe({ function: func, caption, start, end }) {
      if (caption) return [el("b", {}, caption), el("p", {}, "Click for the whole run.")];
      const length = `${lanes.size > 0 ? "" : "about "}${amount(end - start, "nanoseconds")}`;
      const facts = factList([
        ["Duration", length],
        ["Start", moment(start, (end - start) / 10)],
      ]);
      return [el("b", {}, page.functions[func].name), el("p", {}, page.functions[func].library), facts];
    },
    activate({ function: func, start, end }) {
      choose({ ...rangeChoice(model, stretched([start, end], 1.1)), function: func > 0 ? String(func) : "" });
    },
  });

  // A pinch on a touchpad arrives as the wheel with Ctrl.
  surface.canvas.onwheel = (event) => {
    const { ctrlKey, metaKey, shiftKey, deltaX, deltaY, offsetX } = event;
    const width = surface.element.clientWidth;
    if (ctrlKey || metaKey) preview(stretched(range, Math.exp(deltaY / 200), offsetX / width));
    else if (shiftKey || Math.abs(deltaX) > Math.abs(deltaY)) preview(shifted(range, (deltaX || deltaY) / width));
    else return;
    event.preventDefault();
  };

  /** @param {Range} next */
  function preview(next) {
    range = withinRun(model, next);
    surface.render();
    clearTimeout(settling);
    settling = setTimeout(() => choose(rangeChoice(model, range)), SETTLING_TIME);
  }

  return {
    element: el("div", "chart", axis, surface.element),
    render() {
      range = shownRange(model);
      surface.render();
    },
  };
}
