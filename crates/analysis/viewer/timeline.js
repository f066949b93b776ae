// The threads over time. A dragged range and the chosen threads filter the other views.

import { clamp, el } from "./dom.js";
import { moment } from "./format.js";
import { drawAxis } from "./graphs.js";
import { memoryLane, threadLanes } from "./lanes.js";
import { rangeChoice } from "./range.js";
import { choose } from "./state.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Model } from "./model.js" */
/** @import { Range } from "./range.js" */

const MIN_DRAG = 4;

/** @param {Model} model */
export function timelineView(model) {
  const { page } = model;
  const memory = page.mode === "alloc" && model.end > 0 ? [memoryLane(model)] : [];
  const lanes = [...memory, ...threadLanes(model)];

  const axis = el("canvas", "axis");
  const selection = el("div", { className: "selection", hidden: true });
  const list = el("div", "lanes", ...lanes.map((lane) => lane.element));
  const element = el(
    "section",
    { className: "timeline", ariaLabel: "Threads" },
    model.end > 0 && axis,
    list,
    selection,
  );
  element.hidden = page.base !== null || (model.end === 0 && page.tracks.length < 2);

  /** There can be thousands of threads, so only those in sight are drawn. */
  function render() {
    if (element.hidden) return;
    if (model.end > 0) drawAxis(axis, lanes[0].graph.clientWidth, [0, model.end]);
    const { scrollTop, clientHeight } = list;
    const inSight = lanes.filter(
      ({ element: it }) => it.offsetTop + it.offsetHeight > scrollTop && it.offsetTop < scrollTop + clientHeight,
    );
    for (const lane of inSight) lane.render();
    showSelection(model.filter().range);
  }

  /** @param {Range | null} range */
  function showSelection(range) {
    selection.hidden = !range;
    if (!range) return;
    const { offsetLeft, clientWidth } = lanes[0].graph;
    const [left, right] = range.map((time) => Math.min(1, time / model.end) * clientWidth);
    Object.assign(selection.style, { left: `${offsetLeft + left}px`, width: `${right - left}px` });
  }

  /** @param {PointerEvent} event */
  function timeAt({ clientX }) {
    const { left, width } = lanes[0].graph.getBoundingClientRect();
    return clamp((clientX - left) / width, 0, 1) * model.end;
  }

  /** @type {PointerEvent | null} */
  let pressed = null;
  /** @param {PointerEvent} event @returns {Range | null} */
  function dragged(event) {
    if (!pressed || Math.abs(event.clientX - pressed.clientX) < MIN_DRAG) return null;
    return [Math.min(timeAt(pressed), timeAt(event)), Math.max(timeAt(pressed), timeAt(event))];
  }

  element.onpointerdown = (event) => {
    if (!(event.target instanceof HTMLCanvasElement) || event.button !== 0) return;
    pressed = event;
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = (event) => {
    if (!pressed && !(event.target instanceof HTMLCanvasElement)) return hideTooltip();
    if (pressed) showSelection(dragged(event));
    const times = (dragged(event) ?? [timeAt(event)]).map((time) => moment(time, model.end / 500));
    const level = memory[0]?.levelAt(timeAt(event));
    showTooltip(event.clientX, event.clientY, [
      times.join(" to "),
      level,
      !pressed && el("p", {}, "Drag to select a range."),
    ]);
  };
  element.onpointerup = (event) => {
    const range = dragged(event);
    if (pressed) choose(range ? rangeChoice(model, range) : { range: "" });
    pressed = null;
  };
  element.onpointerleave = element.onpointercancel = () => {
    pressed = null;
    hideTooltip();
    showSelection(model.filter().range);
  };
  list.onscroll = render;
  new ResizeObserver(render).observe(list);
  return { element, render };
}
