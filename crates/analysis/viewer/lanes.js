// The rows of the timeline: each is a label and a graph.

import { el, withBar } from "./dom.js";
import { amount, grouped, percent } from "./format.js";
import { activityOf, drawActivity, drawLiveMemory } from "./graphs.js";
import { cached } from "./model.js";
import { choose, numbersIn, state } from "./state.js";

/** @import { Model } from "./model.js" */
/** @import { Track } from "./page.js" */

/** @typedef {{element: HTMLElement, graph: HTMLElement, render: () => void}} TimelineLane */

/** A lane for all threads if there are several, and one for each. @param {Model} model @returns {TimelineLane[]} */
export function threadLanes(model) {
  const { tracks, mode, unit } = model.page;
  const sums = tracks.map((track) => (mode === "trace" ? track.count : track.weight).reduce((a, b) => a + b, 0));
  const total = sums.reduce((a, b) => a + b, 0);
  const overall = cached(
    () => [lanes[0].graph.clientWidth, model.palette(), state.measure],
    () => activityOf(model, tracks, lanes[0].graph.clientWidth),
  );

  /** @param {Track | null} track @param {number} sum @returns {TimelineLane} */
  function lane(track, sum) {
    const name = track?.name ?? `All ${grouped(tracks.length)} threads`;
    // The name of the process gives way to that of the thread.
    const parts = [name.slice(0, name.indexOf("/") + 1), name.slice(name.indexOf("/") + 1)];
    const title = `${name}: ${mode === "trace" ? `${grouped(sum)} calls` : amount(sum, unit)}`;
    const label = el("span", "name", ...parts.map((part) => el("span", {}, part)));
    const button = el(
      "button",
      { title, onclick: (event) => pickThread(track, event) },
      label,
      el("small", {}, percent(sum, total)),
    );
    const graph = model.end > 0 ? el("canvas") : withBar(el("div"), sum / total);
    const isAll = !track || tracks.length === 1;
    const element = el("div", isAll ? "lane tall" : "lane", button, graph);
    const draw = cached(
      () => [overall()],
      () => {
        const { tallest, mostOfOneThread } = overall();
        const activity = isAll ? overall() : activityOf(model, [track], graph.clientWidth);
        if (graph instanceof HTMLCanvasElement)
          drawActivity(graph, activity, track ? Math.min(tallest, mostOfOneThread) : tallest);
      },
    );
    function render() {
      const chosen = numbersIn(state.threads);
      button.ariaPressed = String(track !== null && chosen.includes(track.thread));
      element.classList.toggle("left-out", chosen.length > 0 && button.ariaPressed === "false");
      draw();
    }
    return { element, graph, render };
  }

  /** @type {TimelineLane[]} */
  const lanes = [...(tracks.length === 1 ? [] : [lane(null, total)]), ...tracks.map((it, at) => lane(it, sums[at]))];
  return lanes;
}

/** A click picks one thread, or all again. With a modifier it adds or removes one. @param {Track | null} track @param {MouseEvent} event */
function pickThread(track, { shiftKey, ctrlKey, metaKey }) {
  if (!track) return choose({ threads: "" });
  const chosen = numbersIn(state.threads);
  const others = shiftKey || ctrlKey || metaKey ? chosen.filter((it) => it !== track.thread) : [];
  const isDropped = chosen.includes(track.thread) && others.length === chosen.length - 1;
  choose({ threads: (isDropped ? others : [...others, track.thread]).join(",") });
}

/** @param {Model} model */
export function memoryLane(model) {
  const [graph, peak] = [el("canvas"), el("small")];
  const levels = cached(
    () => [graph.clientWidth, model.isDark, state.threads],
    () => drawLiveMemory(model, graph),
  );
  return {
    element: el("div", "lane tall", el("div", {}, el("span", "name", "Live memory"), peak), graph),
    graph,
    render: () => void (peak.textContent = amount(Math.max(0, ...levels()), "bytes")),
    /** @param {number} time */
    levelAt: (time) => ` · ${amount(levels()[Math.floor((time / (model.end + 1)) * levels().length)], "bytes")} live`,
  };
}
