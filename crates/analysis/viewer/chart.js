// The flame chart: the stacks of each thread in order of time, over the selected range.

import { drawAxis } from "viewer/axis.js";
import { callText } from "viewer/call.js";
import { el } from "viewer/dom.js";
import { amount, moment } from "viewer/format.js";
import { rangeChoice, shifted, shownRange, stretched, withinRun } from "viewer/range.js";
import { callRows, sampleRows } from "viewer/spans.js";
import { choose } from "viewer/state.js";
import { Surface } from "viewer/surface.js";
import { factList } from "viewer/tooltip.js";

/** @import { Model } from "viewer/model.js" */
/** @import { Range } from "viewer/range.js" */
/** @import { Span } from "viewer/spans.js" */

/** Milliseconds after a turn of the wheel at which the other views follow. */
const SETTLING_TIME = 200;

/** @param {Model} model */
export function hasChart({ page, hasTimes }) {
  return Boolean(page.trace?.lanes.length) || (hasTimes && (page.mode === "cpu" || page.mode === "wall"));
}

/** @param {Model} model */
export function chartView(model) {
  const { page, lanes } = model;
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
        const lane = lanes.get(track.thread);
        const viewport = { start, end, width, mostRows };
        const spans = lane
          ? callRows(lane, viewport, model.call)
          : page.trace
            ? []
            : sampleRows(model, track, viewport);
        const heading = { x: 0, width, function: 0, caption: track.name, start: page.start, end: page.end };
        if (spans.length > 0) rows.push([heading]);
        for (const row of spans) rows.push(row);
      }
      return rows;
    },
    colour: (span, palette) => palette.fill(span.function, span.inlined),
    describe({ function: func, caption, start, end, call }) {
      if (caption) return [el("b", {}, caption), el("p", {}, "Click for the whole run.")];
      const length = `${call ? "" : "about "}${amount(end - start, "nanoseconds")}`;
      const facts = factList([
        ["Duration", length],
        ["Start", moment(start, (end - start) / 10)],
        call?.lane.values[call.at] ? ["Call", callText(page, call)] : null,
      ]);
      return [el("b", {}, page.functions[func].name), el("p", {}, page.functions[func].library), facts];
    },
    activate({ function: func, start, end, call }) {
      choose({
        ...rangeChoice(model, stretched([start, end], 1.1)),
        function: func > 0 ? String(func) : "",
        call: call ? `${call.lane.thread}-${call.at}` : "",
      });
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
