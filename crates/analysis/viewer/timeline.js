// The lanes over time. A dragged range and the chosen lanes filter the other views.

import { statesOf } from "viewer/activity.js";
import { drawAxis } from "viewer/axis.js";
import { clamp, el, fill, swatch } from "viewer/dom.js";
import { moment } from "viewer/format.js";
import { groupingChoices } from "viewer/groups.js";
import { laneViews } from "viewer/lanes.js";
import { memoryLane } from "viewer/memory.js";
import { cached } from "viewer/model.js";
import { rangeChoice } from "viewer/range.js";
import { choose, numbersIn, state } from "viewer/state.js";
import { hideTooltip, showTooltip } from "viewer/tooltip.js";

/** @import { Model } from "viewer/model.js" */
/** @import { Range } from "viewer/range.js" */

const MIN_DRAG = 4;
/** Fewer lanes are all in sight, and need no search and no grip. */
const MANY_LANES = 5;
const MIN_LIST_HEIGHT = 22;
const MAX_LISTED_STATES = 12;

/** @param {Model} model */
export function timelineView(model) {
  const { page } = model;
  const memory = page.mode === "alloc" && model.hasTimes ? memoryLane(model) : null;
  const lanes = laneViews(model);
  const choices = groupingChoices(model);
  const menu = el("select", { id: "lanes", ariaLabel: "Lanes", hidden: choices.length < 2 });
  menu.append(...choices.map(([value, name]) => el("option", { value }, name)));
  menu.onchange = () => choose({ lanes: menu.value, named: "" });
  const finder = el("input", { id: "named", type: "search", placeholder: "Find", ariaLabel: "Find a lane by name" });
  finder.oninput = () => choose({ named: finder.value }, state.named !== "");
  const axis = el("canvas", { className: "axis", hidden: !model.hasTimes });
  const edges = [el("div", "edge"), el("div", "edge")];
  const selection = el("div", { className: "selection", hidden: true }, ...edges);
  const states = el("div", "states");
  const grip = gripOf(lanes.list, lanes.render);
  const element = el(
    "section",
    { className: "timeline", ariaLabel: "Timeline" },
    el("div", "heading", el("div", {}, menu, finder), axis),
    el("div", { className: "pinned", tabIndex: -1 }, memory?.element, lanes.all),
    lanes.list,
    states,
    grip,
    selection,
  );
  element.hidden = model.isComparison || (!model.hasTimes && page.tracks.length < 2 && choices.length < 2);

  const listStates = cached(
    () => [model.isDark],
    () => {
      const { names, colours } = statesOf(model);
      const listed = model.hasTimes ? names.slice(0, MAX_LISTED_STATES) : [];
      fill(states, ...listed.map((name, at) => el("span", {}, swatch(colours[at]), name)));
    },
  );

  function render() {
    if (element.hidden) return;
    const [height] = numbersIn(state.height);
    menu.value = state.lanes;
    if (finder.value !== state.named) finder.value = state.named;
    finder.hidden = lanes.count() < MANY_LANES && !state.named;
    grip.style.visibility = lanes.count() < MANY_LANES ? "hidden" : "";
    lanes.list.style.maxHeight = height ? `min(${height}px, 70dvh)` : "";
    lanes.render();
    memory?.render();
    listStates();
    if (model.hasTimes) drawAxis(axis, lanes.graph.clientWidth, [page.start, page.end]);
    showSelection(model.range());
  }

  /** @param {Range | null} range */
  function showSelection(range) {
    selection.hidden = !range;
    if (!range) return;
    const { offsetLeft, clientWidth } = lanes.graph;
    const [left, right] = range.map((time) => clamp((time - page.start) / (page.end - page.start), 0, 1) * clientWidth);
    Object.assign(selection.style, { left: `${offsetLeft + left}px`, width: `${right - left}px` });
  }

  /** @param {PointerEvent} event */
  function timeAt({ clientX }) {
    const { left, width } = lanes.graph.getBoundingClientRect();
    return page.start + clamp((clientX - left) / width, 0, 1) * (page.end - page.start);
  }

  /** Where the button went down, and the end of the range that stays. @type {{x: number, anchor: number} | null} */
  let pressed = null;
  /** @param {PointerEvent} event @returns {Range | null} */
  function dragged(event) {
    if (!pressed || Math.abs(event.clientX - pressed.x) < MIN_DRAG) return null;
    return [Math.min(pressed.anchor, timeAt(event)), Math.max(pressed.anchor, timeAt(event))];
  }

  element.onpointerdown = (event) => {
    const edge = edges.findIndex((it) => it === event.target);
    if ((edge < 0 && !(event.target instanceof HTMLCanvasElement)) || event.button !== 0) return;
    pressed = { x: event.clientX, anchor: (edge >= 0 ? model.range()?.[1 - edge] : undefined) ?? timeAt(event) };
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = (event) => {
    if (!pressed && !(event.target instanceof HTMLCanvasElement)) return hideTooltip();
    if (pressed) showSelection(dragged(event) ?? model.range());
    const times = (dragged(event) ?? [timeAt(event)]).map((time) => moment(time, (page.end - page.start) / 500));
    showTooltip(event.clientX, event.clientY, [
      times.join(" to "),
      memory?.levelAt(timeAt(event)),
      !pressed && el("p", {}, "Drag to select a range."),
    ]);
  };
  element.onpointerup = (event) => {
    const range = dragged(event);
    pressed = null;
    if (range) choose(rangeChoice(model, range));
  };
  element.onpointerleave = element.onpointercancel = () => {
    pressed = null;
    hideTooltip();
    showSelection(model.range());
  };
  addEventListener("resize", render);
  return { element, render };
}

/** A handle under a list, which sets its height. @param {HTMLElement} list @param {() => void} render */
function gripOf(list, render) {
  const grip = el("div", { className: "grip", title: "Drag to resize the list" });
  grip.onpointerdown = (event) => grip.setPointerCapture(event.pointerId);
  grip.onpointermove = (event) => {
    if (!grip.hasPointerCapture(event.pointerId)) return;
    const below = grip.getBoundingClientRect().top - list.getBoundingClientRect().bottom;
    const height = Math.max(MIN_LIST_HEIGHT, event.clientY - below - list.getBoundingClientRect().top);
    list.style.maxHeight = `min(${height}px, 70dvh)`;
    render();
  };
  grip.onpointerup = () => choose({ height: String(list.clientHeight) }, true);
  return grip;
}
