// The side panel: the heaviest functions, or the chosen one with its callers and callees, or one call.

import { callDetails, chooseCall } from "viewer/call.js";
import { slowestCall } from "viewer/calls.js";
import { changeOfFunction, describeChange } from "viewer/changes.js";
import { el, fill } from "viewer/dom.js";
import { countName } from "viewer/filter.js";
import { grouped } from "viewer/format.js";
import { cached } from "viewer/model.js";
import { calleeWeights, callerWeights } from "viewer/neighbours.js";
import { rankedList } from "viewer/ranked.js";
import { rememberScroll } from "viewer/scroll.js";
import { choose, state } from "viewer/state.js";
import { factList } from "viewer/tooltip.js";

/** @import { Model } from "viewer/model.js" */
/** @import { Sums } from "viewer/weights.js" */

const MAX_LISTED = 100;

/** @param {Model} model */
export function inspectorView(model) {
  const element = el("aside", { className: "inspector", ariaLabel: "Functions" });
  rememberScroll("panel", element);
  const render = cached(
    () => [model.functions(), model.base(), model.matches(), model.palette(), model.chosen, state.call, state.view],
    () => {
      const { call, chosen } = model;
      fill(
        element,
        ...(call
          ? callDetails(model, call)
          : chosen
            ? functionDetails(model, chosen)
            : topFunctions(model, MAX_LISTED)),
      );
      element.scrollTop = 0;
    },
  );
  return { element, render };
}

/**
 * A heading, and the functions with the most self weight or the largest change in it. Matches go by their totals,
 * since the function that one looks for often has no weight of its own.
 * @param {Model} model @param {number} most
 */
export function topFunctions(model, most) {
  const base = model.base();
  const only = model.matches();
  const part = only ? "total" : "own";
  const figures = {
    after: model.functions()[part],
    before: base?.functions[part],
    variance: base?.functionVariances[part],
  };
  const title = only ? "Top matches" : base ? "Largest changes" : "Top functions";
  return [
    el("h2", {}, title, el("small", {}, only ? "total" : "self")),
    rankedList(model, "top", figures, { whole: model.total, most, only }),
    base && el("p", {}, "~ marks a change that sampling noise can explain."),
  ];
}

/** @param {Model} model @param {number} func */
function functionDetails(model, func) {
  const { page, tree } = model;
  const { name, library } = page.functions[func];
  const { own, total, count } = model.functions();
  const base = model.base();
  const calls = tree.nodesOf(func);
  const slowest = slowestCall(model, func);

  /** @param {"own" | "total"} part */
  function figure(part) {
    const change = changeOfFunction(model, func, part);
    if (!base) return `${model.amount(change.after)} · ${model.share(change.after)}`;
    return `${model.amount(change.before)} → ${model.amount(change.after)}\n${describeChange(model, change)}`;
  }
  /** @param {string} title @param {typeof callerWeights} weigh */
  function neighbours(title, weigh) {
    const of = (/** @type {Sums} */ sums) => weigh(tree, calls, sums, page.functions.length);
    const figures = {
      after: of(model.weights()),
      ...(base && { before: of(base.weights), variance: of(base.variances) }),
    };
    return [
      el("h2", {}, title, el("small", {}, base ? "change" : "of its total")),
      rankedList(model, title.toLowerCase(), figures, { whole: total[func], most: MAX_LISTED }),
    ];
  }
  /** @param {string} label @param {string} inverted */
  function merging(label, inverted) {
    const onclick = () => choose({ view: "", merged: String(func), inverted, zoom: "", opened: "" });
    return el("button", { id: `merge-${inverted}`, onclick }, label);
  }

  return [
    el("button", { className: "back", onclick: () => choose({ function: "" }) }, "← Top functions"),
    el("h2", "function", name),
    el("p", {}, library),
    factList([
      ["Self", figure("own")],
      ["Total", figure("total")],
      count[func] > 0 && [countName(page), grouped(count[func])],
      count[func] > 0 && model.unit !== "count" && ["Self, on average", model.amount(own[func] / count[func])],
    ]),
    el(
      "div",
      "actions",
      merging("Graph callers", "1"),
      merging("Graph callees", ""),
      slowest && el("button", { onclick: () => chooseCall(model, slowest) }, "Slowest call"),
      state.view !== "source" && el("button", { onclick: () => choose({ view: "source" }) }, "Source"),
    ),
    ...neighbours("Callers", callerWeights),
    ...neighbours("Callees", calleeWeights),
  ];
}
