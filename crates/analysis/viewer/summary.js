// What was recorded and how well: the page's header, and the summary view.

import { el, fill, swatch, withBar } from "viewer/dom.js";
import { grouped, percent } from "viewer/format.js";
import { labelGroups, pickGroup } from "viewer/groups.js";
import { topFunctions } from "viewer/inspector.js";
import { GROUPINGS } from "viewer/palette.js";
import { rememberScroll } from "viewer/scroll.js";
import { choose } from "viewer/state.js";
import { factList } from "viewer/tooltip.js";

/** @import { Model } from "viewer/model.js" */
/** @import { Finding } from "viewer/page.js" */

const MAX_SUMMARISED = 15;
const LEADING_FINDINGS = 3;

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
    summary.findings.length > 0 &&
      el("ol", "findings", ...summary.findings.slice(0, LEADING_FINDINGS).map(findingLine)),
    warnings.length > 0 &&
      el(
        "button",
        { className: "notice", onclick: () => choose({ view: "summary" }) },
        el("span", {}, warnings[0].text),
        more,
      ),
  );
}

/** A click chooses its function, or else opens the summary, which has all of it. @param {Finding} finding */
function findingLine(finding) {
  const onclick = () => choose(finding.function === null ? { view: "summary" } : { function: `${finding.function}` });
  return el("li", {}, el("button", { title: `${finding.text}\n${finding.command}`, onclick }, ...sentence(finding)));
}

/** @param {Finding} finding */
function sentence({ text }) {
  return text.split("`").map((part, at) => (at % 2 === 1 ? el("b", {}, part) : part));
}

/** @param {Finding[]} findings */
function findingList(findings) {
  const items = findings.map((it) => el("p", "finding", ...sentence(it), el("code", {}, it.command)));
  return el("section", {}, el("h2", {}, "Findings"), ...items);
}

/** @param {Model} model */
export function summaryView(model) {
  const { findings, facts, notes } = model.page.summary;
  const element = el("div", { className: "summary", tabIndex: 0 });
  rememberScroll("view", element);
  function render() {
    const noteList = notes.map(({ text, warning }) => el("p", warning ? "note warning" : "note", text));
    fill(
      element,
      findings.length > 0 && findingList(findings),
      el("section", {}, el("h2", {}, "Recording"), factList(facts), ...noteList),
      el("section", {}, ...topFunctions(model, MAX_SUMMARISED)),
      model.palette().groups.length > 0 &&
        el("section", {}, el("h2", {}, `By ${model.grouping}`, el("small", {}, "self")), groupList(model)),
      ...(model.isComparison ? [] : model.page.keys).map(({ name }, key) =>
        el("section", {}, el("h2", {}, `By ${name}`), labelList(model, key)),
      ),
    );
  }
  return { element, render };
}

/** The libraries, languages or modules with the most self weight. @param {Model} model */
function groupList(model) {
  const palette = model.palette();
  /** @type {Map<string, number>} */
  const sums = new Map();
  model.functions().own.forEach((weight, func) => {
    const name = weight > 0 ? GROUPINGS[model.grouping](model.page.functions[func]) || "unknown" : "";
    if (name) sums.set(name, (sums.get(name) ?? 0) + weight);
  });
  const ranked = [...sums].sort((a, b) => b[1] - a[1]);
  const rest = ranked.splice(MAX_SUMMARISED);
  if (rest.length > 0) ranked.push([`${rest.length} others`, rest.reduce((sum, [, weight]) => sum + weight, 0)]);
  const items = ranked.map(([name, weight]) => {
    const group = palette.groups.includes(name) ? palette.groups.indexOf(name) : palette.groups.length;
    return withBar(
      el("div", {}, swatch(palette.mark(group)), ...namedFigure(model, name, weight, model.total)),
      weight / model.total,
    );
  });
  return el("div", "ranked groups", ...items);
}

/** The heaviest values of a key. A click keeps only the samples of one. @param {Model} model @param {number} key */
function labelList(model, key) {
  const { groups, weigh } = labelGroups(model, key);
  const { weightOf, total } = weigh();
  const ranked = groups.filter((group) => weightOf(group) > 0).sort((a, b) => weightOf(b) - weightOf(a));
  const items = ranked.slice(0, MAX_SUMMARISED).map((group) => {
    const button = el("button", { title: group.name }, ...namedFigure(model, group.name, weightOf(group), total));
    button.onclick = (event) => pickGroup(group, event);
    return withBar(button, weightOf(group) / total);
  });
  const rest = ranked.length - items.length;
  return el("div", "ranked labels", ...items, rest > 0 && el("p", {}, `and ${grouped(rest)} more`));
}

/** @param {Model} model @param {string} name @param {number} weight @param {number} total */
function namedFigure(model, name, weight, total) {
  return [
    el("span", "name", el("span", {}, name)),
    el("span", {}, model.amount(weight)),
    el("small", {}, percent(weight, total)),
  ];
}
