// The threads over time. A dragged range and the chosen threads filter the other views.

import { clamp, el, withBar } from "./dom.js";
import { moment, percent } from "./format.js";
import { drawActivity, drawAxis, drawLiveMemory } from "./graphs.js";
import { cached } from "./model.js";
import { rangeChoice } from "./range.js";
import { choose, numbersIn, state } from "./state.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Model } from "./model.js" */
/** @import { Track } from "./page.js" */
/** @import { Range } from "./range.js" */

const LEAST_DRAG = 4;

/** @param {Model} model */
export function timelineView(model) {
  const { page } = model;
  const threads = page.tracks.map((track) => threadLane(model, [track], track.name, track.total));
  const overview =
    threads.length > 1 ? [threadLane(model, page.tracks, `All ${threads.length} threads`, model.whole.total[0])] : [];
  const memory = page.mode === "alloc" && model.end > 0 ? [memoryLane(model)] : [];
  const lanes = [...memory, ...overview, ...threads];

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
  element.hidden = page.base !== null || (model.end === 0 && threads.length < 2);

  /** There can be thousands of threads, so only those in sight are drawn. */
  function render() {
    if (element.hidden) return;
    if (model.end > 0) drawAxis(axis, lanes[0].graph.clientWidth, [0, model.end]);
    const [chosen, { scrollTop, clientHeight }] = [numbersIn(state.threads), list];
    const inSight = lanes.filter(
      ({ element: it }) => it.offsetTop + it.offsetHeight > scrollTop && it.offsetTop < scrollTop + clientHeight,
    );
    for (const lane of inSight) lane.render(chosen);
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
    if (!pressed || Math.abs(event.clientX - pressed.clientX) < LEAST_DRAG) return null;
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

/** @param {Model} model @param {Track[]} tracks @param {string} name @param {number} weight */
function threadLane(model, tracks, name, weight) {
  const [{ thread }, isAll, total] = [tracks[0], tracks.length > 1, model.whole.total[0]];
  const button = el(
    "button",
    { title: `${name}: ${model.amount(weight)}` },
    el("span", {}, name),
    el("small", {}, percent(weight, total)),
  );
  button.onclick = ({ shiftKey, ctrlKey, metaKey }) => {
    const chosen = numbersIn(state.threads);
    const others = shiftKey || ctrlKey || metaKey ? chosen.filter((it) => it !== thread) : [];
    const isDropped = isAll || (chosen.includes(thread) && others.length === chosen.length - 1);
    choose({ threads: isAll ? "" : (isDropped ? others : [...others, thread]).join(",") });
  };
  const graph = model.end > 0 ? el("canvas") : withBar(el("div"), weight / total);
  const element = el("div", isAll || model.page.tracks.length === 1 ? "lane tall" : "lane", button, graph);
  const draw = cached(
    () => [graph.clientWidth, model.palette(), state.measure],
    () => graph instanceof HTMLCanvasElement && drawActivity(model, tracks, graph),
  );
  return {
    element,
    graph,
    /** @param {number[]} chosen */
    render(chosen) {
      button.ariaPressed = String(!isAll && chosen.includes(thread));
      element.classList.toggle("left-out", chosen.length > 0 && button.ariaPressed === "false");
      draw();
    },
  };
}

/** @param {Model} model */
function memoryLane(model) {
  const [graph, peak] = [el("canvas"), el("small")];
  const levels = cached(
    () => [graph.clientWidth, model.isDark, state.measure, state.threads],
    () => drawLiveMemory(model, graph),
  );
  return {
    element: el("div", "lane tall", el("div", {}, el("span", {}, "Live memory"), peak), graph),
    graph,
    render: () => (peak.textContent = model.amount(Math.max(0, ...levels()))),
    /** @param {number} time */
    levelAt: (time) => ` · ${model.amount(levels()[Math.floor((time / (model.end + 1)) * levels().length)])} live`,
  };
}
