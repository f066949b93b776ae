// What was recorded and how well: the page's header, and the summary view.

import { el, fill, swatch, withBar } from "./dom.js";
import { topFunctions } from "./inspector.js";
import { choose } from "./state.js";
import { factList } from "./tooltip.js";

/** @import { Model } from "./model.js" */

const MAX_SUMMARISED = 15;

/** @param {Model} model @param {HTMLElement[]} buttons */
export function pageHeader({ page: { title, summary } }, buttons) {
  const warnings = summary.notes.filter(({ warning }) => warning);
  const headline = summary.headline.map(({ text, warning }) => el("li", warning ? "warning" : "", text));
  const more = warnings.length > 1 ? ` (and ${warnings.length - 1} more)` : "";
  return el(
    "header",
    {},
    el("div", {}, el("h1", { title }, title), el("ul", {}, ...headline)),
    ...buttons,
    warnings.length > 0 &&
      el(
        "button",
        { className: "notice", onclick: () => choose({ view: "summary" }) },
        el("span", {}, warnings[0].text),
        more,
      ),
  );
}

/** @param {Model} model */
export function summaryView(model) {
  const { facts, notes } = model.page.summary;
  const element = el("div", { className: "summary", tabIndex: 0 });
  function render() {
    const noteList = notes.map(({ text, warning }) => el("p", warning ? "note warning" : "note", text));
    fill(
      element,
      el("section", {}, el("h2", {}, "Recording"), factList(facts), ...noteList),
      el("section", {}, ...topFunctions(model, MAX_SUMMARISED)),
      model.palette().groups.length > 0 &&
        el("section", {}, el("h2", {}, `By ${model.grouping}`, el("small", {}, "self")), groupList(model)),
    );
  }
  return { element, render };
}

/** @param {Model} model */
function groupList(model) {
  const palette = model.palette();
  const sums = new Float64Array(palette.groups.length + 1);
  model.functions().own.forEach((weight, func) => (sums[palette.groupOf[func]] += weight));
  const names = [...palette.groups, "other"];
  const items = [...sums.keys()]
    .sort((a, b) => sums[b] - sums[a])
    .map((group) => {
      const figures = [el("span", {}, model.amount(sums[group])), el("small", {}, model.share(sums[group]))];
      const item = el(
        "div",
        {},
        swatch(palette.mark(group)),
        el("span", "name", el("span", {}, names[group])),
        ...figures,
      );
      return sums[group] > 0 && withBar(item, sums[group] / model.total);
    });
  return el("div", "ranked", ...items);
}
