// The lanes of the timeline: one for everything, and a list with one for each thread, process or label.
// There can be many thousands, so the list holds only those in sight.

import { activityOf, drawActivity } from "viewer/activity.js";
import { clamp, el, withBar } from "viewer/dom.js";
import { keptKinds } from "viewer/filter.js";
import { grouped, percent } from "viewer/format.js";
import { chosenBeside, describeLife, groupingOf, pickAmong, pickGroup } from "viewer/groups.js";
import { cached } from "viewer/model.js";
import { rememberScroll } from "viewer/scroll.js";
import { state } from "viewer/state.js";

/** @import { Group } from "viewer/groups.js" */
/** @import { Model } from "viewer/model.js" */

/** With its margin, as `layout.css` has it. */
const LANE_HEIGHT = 22;
const INDENT = 8;
const MAX_INDENTS = 8;

/** @param {Model} model */
export function laneViews(model) {
  const { page } = model;
  const newGraph = () => (model.hasTimes ? el("canvas") : el("div"));
  const allButton = el("button", { onclick: () => pickAmong(grouping().groups[0], []) });
  const allGraph = newGraph();
  const all = el("div", "lane tall", allButton, allGraph);
  const sheet = el("div");
  const list = el("div", { className: "lanes", tabIndex: -1 }, sheet);
  rememberScroll("lanes", list);

  const grouping = cached(
    () => [state.lanes],
    () => groupingOf(model, state.lanes),
  );
  const weights = cached(
    () => [grouping(), model.filter()],
    () => grouping().weigh(),
  );
  const overall = cached(
    () => [allGraph.clientWidth, model.palette(), model.filter().measure, model.filter().liveAt],
    () =>
      activityOf(
        model,
        { tracks: page.tracks, kinds: keptKinds(page, model.filter().measure, []) },
        allGraph.clientWidth,
      ),
  );
  const drawAll = cached(
    () => [overall()],
    () => allGraph instanceof HTMLCanvasElement && drawActivity(allGraph, overall(), overall().tallest),
  );

  /** @type {Map<number, ReturnType<typeof lane>>} */
  const inSight = new Map();
  /** The lane that Tab stops at. The arrow keys reach the others. */
  let current = 0;
  const listed = cached(
    () => [grouping(), state.named],
    () => {
      const { groups } = grouping();
      const text = state.named.toLowerCase();
      const found =
        groups.length > 1 || state.lanes ? groups.filter(({ name }) => name.toLowerCase().includes(text)) : [];
      inSight.clear();
      current = 0;
      sheet.replaceChildren();
      sheet.style.height = `${found.length * LANE_HEIGHT}px`;
      return found;
    },
  );

  /** @param {Group} group @param {number} at */
  function lane(group, at) {
    // The name of a thread's process gives way to the thread's own.
    const split = group.choice === "threads" ? group.name.indexOf("/") + 1 : 0;
    const label = el(
      "span",
      "name",
      el("span", {}, group.name.slice(0, split)),
      el("span", {}, group.name.slice(split)),
    );
    label.style.marginLeft = `${INDENT * Math.min(group.process?.depth ?? 0, MAX_INDENTS)}px`;
    const share = el("small");
    const button = el(
      "button",
      { onclick: (event) => pickGroup(group, event), onfocus: () => (current = at) },
      label,
      share,
    );
    const graph = newGraph();
    const element = el("div", "lane", button, graph);
    element.classList.toggle("critical", group.process?.critical === true);
    element.style.top = `${at * LANE_HEIGHT}px`;
    const draw = cached(
      () => [overall()],
      () => graph instanceof HTMLCanvasElement && drawGroup(graph, group),
    );
    function render() {
      const { weightOf, total } = weights();
      const chosen = chosenBeside(group);
      share.textContent = percent(weightOf(group), total);
      button.title = [`${group.name}: ${model.amount(weightOf(group))}`, group.process && describeLife(group.process)]
        .filter(Boolean)
        .join("\n");
      button.ariaPressed = String(chosen.includes(group.id));
      button.tabIndex = at === current ? 0 : -1;
      element.classList.toggle("left-out", chosen.length > 0 && !chosen.includes(group.id));
      if (model.hasTimes) draw();
      else withBar(graph, weightOf(group) / total);
    }
    return { element, button, render };
  }

  /** @param {HTMLCanvasElement} canvas @param {Group} group */
  function drawGroup(canvas, { tracks, label, process }) {
    const kinds = keptKinds(page, model.filter().measure, label ? [label] : []);
    const activity = activityOf(model, { tracks, kinds }, canvas.clientWidth);
    const { tallest, mostOfOneThread } = overall();
    const across = (/** @type {number} */ time) => (time - page.start) / (page.end - page.start);
    const full = Math.max(Math.min(tallest, mostOfOneThread), tracks.length > 1 ? activity.tallest : 0);
    drawActivity(canvas, activity, full, process?.life?.map(across));
  }

  /** @param {number} at */
  function scrollTo(at) {
    list.scrollTop = clamp(list.scrollTop, (at + 1) * LANE_HEIGHT - list.clientHeight, at * LANE_HEIGHT);
  }

  const revealChosen = cached(
    () => [listed(), state.threads, state.processes, state.labels],
    () => {
      const chosen = listed().length > 0 ? chosenBeside(listed()[0]).at(-1) : undefined;
      const at = listed().findIndex(({ id }) => id === chosen);
      if (at >= 0 && !list.contains(document.activeElement)) scrollTo((current = at));
    },
  );

  function renderList() {
    const groups = listed();
    const first = Math.floor(list.scrollTop / LANE_HEIGHT);
    const past = Math.min(groups.length, Math.ceil((list.scrollTop + list.clientHeight) / LANE_HEIGHT));
    const wanted = new Set(Array.from({ length: Math.max(0, past - first) }, (_, at) => first + at));
    if (current < groups.length) wanted.add(current);
    for (const [at, { element }] of inSight) {
      if (!wanted.has(at) && inSight.delete(at)) element.remove();
    }
    for (const at of wanted) {
      const shown = inSight.get(at) ?? lane(groups[at], at);
      if (!inSight.has(at)) sheet.append(shown.element);
      inSight.set(at, shown);
    }
    for (const shown of inSight.values()) shown.render();
  }

  list.onscroll = renderList;
  list.onkeydown = (event) => {
    const screenful = Math.floor(list.clientHeight / LANE_HEIGHT);
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -screenful, PageDown: screenful, Home: -Infinity, End: Infinity }[
      event.key
    ];
    if (step === undefined) return;
    event.preventDefault();
    scrollTo((current = clamp(current + step, 0, listed().length - 1)));
    renderList();
    inSight.get(current)?.button.focus({ preventScroll: true });
  };

  function render() {
    const { groups, noun } = grouping();
    const name =
      groups.length === 1 && !state.lanes
        ? groups[0].name
        : noun === "samples"
          ? "All samples"
          : `All ${grouped(groups.length)} ${noun}`;
    if (allButton.textContent !== name) allButton.replaceChildren(el("span", "name", el("span", {}, name)));
    all.hidden = !model.hasTimes;
    if (model.hasTimes) drawAll();
    revealChosen();
    renderList();
  }

  return { all, graph: allGraph, list, render, count: () => grouping().groups.length };
}
