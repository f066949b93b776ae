// A list of functions by weight, or by change in weight.

import { changeCell } from "viewer/changes.js";
import { el, swatch, withBar } from "viewer/dom.js";
import { grouped, percent } from "viewer/format.js";
import { splitName } from "viewer/names.js";
import { choose } from "viewer/state.js";

/** @import { Model } from "viewer/model.js" */

/** @typedef {{after: Float64Array, before?: Float64Array, variance?: Float64Array}} Figures By function. */

/**
 * @param {Model} model
 * @param {string} kind The list's class.
 * @param {Figures} figures
 * @param {{whole: number, most: number, only?: boolean[] | null}} options `whole` is what the weights are parts of.
 */
export function rankedList(model, kind, { after, before, variance }, { whole, most, only }) {
  const palette = model.palette();
  const size = (/** @type {number} */ func) => Math.abs(after[func] - (before?.[func] ?? 0));
  const isListed = (/** @type {number} */ func) => after[func] + (before?.[func] ?? 0) > 0 && (only?.[func] ?? true);
  const ranked = [...after.keys()].filter(isListed).sort((a, b) => size(b) - size(a));
  const items = ranked.slice(0, most).map((func) => {
    const { name, library } = model.page.functions[func];
    const weight = after[func];
    const [qualifier, base, mark] = splitName(model.page.functions[func]);
    const isShared = ranked.slice(0, most).some((other) => other !== func && model.page.functions[other].name === name);
    const origin = isShared ? `${library.split("/").at(-1)} ·\u00a0` : "";
    const button = el(
      "button",
      { title: library ? `${name}\n${library}` : name, onclick: () => choose({ function: String(func), call: "" }) },
      swatch(palette.mark(palette.groupOf[func])),
      el("span", "name", el("span", {}, origin + qualifier), el("span", {}, base), mark && el("i", {}, mark)),
      before
        ? changeCell(model, "span", { before: before[func], after: weight, variance: variance?.[func] ?? 0 })
        : el("span", {}, model.amount(weight)),
      !before && el("small", {}, percent(weight, whole)),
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
