// The side panel: the heaviest functions, or the chosen one with its callers and callees.

import { el, fill, swatch, withBar } from "./dom.js";
import { grouped, percent, signed } from "./format.js";
import { cached } from "./model.js";
import { splitName } from "./names.js";
import { choose, state } from "./state.js";
import { trend } from "./table.js";
import { factList } from "./tooltip.js";
import { countName, tally } from "./weights.js";

/** @import { Model } from "./model.js" */

const MAX_LISTED = 100;

/** @param {Model} model */
export function inspectorView(model) {
  const element = el("aside", { className: "inspector", ariaLabel: "Functions" });
  const render = cached(
    () => [model.functions(), model.base(), model.matches(), model.palette(), model.chosen, state.view],
    () => {
      fill(element, ...(model.chosen ? functionDetails(model, model.chosen) : topFunctions(model, MAX_LISTED)));
      element.scrollTop = 0;
    },
  );
  return { element, render };
}

/** A heading, and the functions with the most self weight or the largest change in it. @param {Model} model @param {number} most */
export function topFunctions(model, most) {
  const [{ own }, base, matches] = [model.functions(), model.base()?.functions, model.matches()];
  const weights = own.map((weight, func) => (matches && !matches[func] ? 0 : weight - (base?.own[func] ?? 0)));
  const title = base ? "Largest changes" : matches ? "Top matches" : "Top functions";
  return [
    el("h2", {}, title, el("small", {}, "self")),
    rankedList(model, "top", weights, base ? null : model.total, most),
  ];
}

/** @param {Model} model @param {number} func */
function functionDetails(model, func) {
  const { page, tree } = model;
  const { name, library } = page.functions[func];
  const [{ own, total, count }, base] = [model.functions(), model.base()?.functions];
  /** @param {number} weight @param {number | undefined} before */
  const figure = (weight, before) =>
    before === undefined
      ? `${model.amount(weight)} · ${model.share(weight)}`
      : `${model.amount(before)} → ${model.amount(weight)}`;
  /** @param {Iterable<number>} nodes @param {(node: number) => number} keyOf */
  const neighbours = (nodes, keyOf) => tally(tree, model.weights(), page.functions.length, keyOf, nodes).total;
  const calls = tree.nodesOf(func);
  const callers = neighbours(calls, (node) => tree.function[tree.parent[node]] || -1);
  const callees = neighbours(tree.childrenOf(calls), (node) => tree.function[node]);
  /** @param {string} label @param {string} inverted */
  const merging = (label, inverted) =>
    el(
      "button",
      { id: `merge-${inverted}`, onclick: () => choose({ view: "", merged: String(func), inverted, zoom: "" }) },
      label,
    );

  return [
    el("button", { className: "back", onclick: () => choose({ function: "" }) }, "← Top functions"),
    el("h2", "function", name),
    el("p", {}, library),
    factList([
      ["Self", figure(own[func], base?.own[func])],
      ["Total", figure(total[func], base?.total[func])],
      count[func] > 0 && [countName(page), grouped(count[func])],
      count[func] > 0 && model.unit !== "count" && ["Self, on average", model.amount(own[func] / count[func])],
    ]),
    el(
      "div",
      "actions",
      merging("Graph callers", "1"),
      merging("Graph callees", ""),
      state.view !== "source" && el("button", { onclick: () => choose({ view: "source" }) }, "Source"),
    ),
    el("h2", {}, "Callers", el("small", {}, "of its total")),
    rankedList(model, "callers", callers, total[func], MAX_LISTED),
    el("h2", {}, "Callees", el("small", {}, "of its total")),
    rankedList(model, "callees", callees, total[func], MAX_LISTED),
  ];
}

/**
 * @param {Model} model
 * @param {string} kind The list's class.
 * @param {Float64Array} weights By function.
 * @param {number | null} whole What the weights are parts of, unless they are changes.
 * @param {number} most
 */
function rankedList(model, kind, weights, whole, most) {
  const palette = model.palette();
  const size = (/** @type {number} */ func) => Math.abs(weights[func]);
  const ranked = [...weights.keys()].filter((func) => size(func) >= 0.5).sort((a, b) => size(b) - size(a));
  const items = ranked.slice(0, most).map((func) => {
    const [{ name }, weight] = [model.page.functions[func], weights[func]];
    const button = el(
      "button",
      { title: name, onclick: () => choose({ function: String(func) }) },
      swatch(palette.mark(palette.groupOf[func])),
      el("span", "name", ...splitName(name).map((part) => el("span", {}, part))),
      whole === null
        ? el("span", trend(weight), signed(weight, model.page.unit))
        : el("span", {}, model.amount(weight)),
      whole !== null && el("small", {}, percent(weight, whole)),
    );
    return withBar(button, size(func) / size(ranked[0]));
  });
  const rest = ranked.length - items.length;
  return el(
    "div",
    `ranked ${kind}`,
    ...items,
    rest > 0 && el("p", {}, `and ${grouped(rest)} more`),
    ranked.length === 0 && el("p", {}, "None"),
  );
}
