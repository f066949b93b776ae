// The lane of live memory, with its peak marked.

import { blankCanvas, el, themed } from "viewer/dom.js";
import { amount, moment } from "viewer/format.js";
import { liveLevels, peakOf } from "viewer/heap.js";
import { cached } from "viewer/model.js";
import { firstWhere } from "viewer/page.js";
import { state } from "viewer/state.js";

/** @import { Model } from "viewer/model.js" */

/** It shows what the chosen threads allocated. @param {Model} model */
export function memoryLane(model) {
  const { start, end } = model.page;
  const graph = el("canvas");
  const figure = el("small");
  const levels = cached(
    () => [state.threads, state.processes],
    () => liveLevels(model, model.filter().tracks, null),
  );

  function draw() {
    const { clientWidth: width, clientHeight: height } = graph;
    const { times, bytes } = levels();
    const peak = peakOf(levels());
    const xOf = (/** @type {number} */ time) => Math.floor(((time - start) / (end - start)) * width);
    const context = blankCanvas(graph, width, height);
    context.fillStyle = themed("memory");
    // A pixel shows the highest level within it, so that no short peak is lost.
    for (let x = 0, at = 0; x < width; x++) {
      let highest = bytes[at - 1] ?? 0;
      for (; at < times.length && xOf(times[at]) <= x; at++) highest = Math.max(highest, bytes[at]);
      context.fillRect(x, height, 1, (-highest / Math.max(1, peak.bytes)) * height);
    }
    figure.textContent = amount(peak.bytes, "bytes");
    if (peak.bytes === 0) return;
    const x = xOf(peak.time);
    const isLeft = x < width / 2;
    graph.ariaLabel = `peak at ${moment(peak.time, (end - start) / 500)}`;
    context.fillStyle = themed("text");
    context.font = `11px ${themed("font")}`;
    context.textAlign = isLeft ? "left" : "right";
    context.fillRect(x, 0, 1, height);
    context.fillText(graph.ariaLabel, isLeft ? x + 5 : x - 4, 12);
  }

  return {
    element: el("div", "lane tall", el("div", {}, el("span", "name", "Live memory"), figure), graph),
    render: cached(() => [graph.clientWidth, model.isDark, levels()], draw),
    /** @param {number} time */
    levelAt(time) {
      const { times, bytes } = levels();
      return ` · ${amount(bytes[firstWhere(times.length, (at) => times[at] > time) - 1] ?? 0, "bytes")} live`;
    },
  };
}
