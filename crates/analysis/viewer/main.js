// Puts the page together, and draws it again whenever a choice changes.

import { chartView, hasChart } from "viewer/chart.js";
import { el, fill } from "viewer/dom.js";
import { flameView } from "viewer/flame.js";
import { helpDialog } from "viewer/help.js";
import { inspectorView } from "viewer/inspector.js";
import { Model } from "viewer/model.js";
import { readPage } from "viewer/page.js";
import { moveRange } from "viewer/range.js";
import { followSearch } from "viewer/search.js";
import { sourceView } from "viewer/source.js";
import { choose, followState, state, toggle } from "viewer/state.js";
import { pageHeader, summaryView } from "viewer/summary.js";
import { tableView } from "viewer/table.js";
import { timelineView } from "viewer/timeline.js";
import { searchField, switchNative, toolbarView } from "viewer/toolbar.js";
import { hideTooltip, tooltip } from "viewer/tooltip.js";

/** Milliseconds after the first drawing. */
const IDLE_DELAY = 50;

/** @param {Model} model */
function showProfile(model) {
  const flame = flameView(model);
  const views = [
    { key: "", title: "Flame graph", ...flame },
    { key: "functions", title: "Functions", ...tableView(model) },
    ...(hasChart(model) ? [{ key: "chart", title: "Chart", ...chartView(model) }] : []),
    { key: "source", title: "Source", ...sourceView(model) },
    { key: "summary", title: "Summary", ...summaryView(model) },
  ];
  const [timeline, toolbar, inspector] = [timelineView(model), toolbarView(model, views), inspectorView(model)];
  const stage = el("div", "stage");
  const nothing = el("p", "message", "No samples are in this selection.");
  const switchTheme = () => choose({ theme: model.isDark ? "light" : "dark" }, true);
  const buttons = [
    el("button", { title: "Light or dark (t)", ariaLabel: "Light or dark", onclick: switchTheme }, "◐"),
    el("button", { title: "Keys (?)", ariaLabel: "Keys", onclick: () => helpDialog.showModal() }, "?"),
  ];
  const main = el(
    "main",
    {},
    el("div", "work", stage, el("div", "status", toolbar.legend, toolbar.filters)),
    inspector.element,
  );
  document.body.append(pageHeader(model, buttons), timeline.element, toolbar.element, main, tooltip, helpDialog);

  function render() {
    const view = views.find(({ key }) => key === state.view) ?? views[0];
    const isEmpty = model.present().length === 0 && view.key !== "summary" && view.key !== "chart";
    document.documentElement.dataset.theme = model.isDark ? "dark" : "light";
    inspector.element.hidden = view.key === "summary" && !model.chosen;
    const shown = isEmpty ? nothing : view.element;
    if (stage.firstChild !== shown) fill(stage, shown);
    hideTooltip();
    followSearch(model.page.functions);
    toolbar.render(view.key);
    timeline.render();
    inspector.render();
    if (!isEmpty) view.render();
  }

  const focusView = () => /** @type {HTMLElement | null} */ (stage.querySelector('[tabindex="0"]'))?.focus();
  /** @type {Record<string, (() => void) | undefined>} */
  const keys = {
    ...Object.fromEntries(views.map(({ key }, at) => [at + 1, () => [choose({ view: key }), focusView()]])),
    "/": () => searchField.select(),
    "?": () => helpDialog.showModal(),
    i: () => toggle("inverted", { view: "", zoom: "", opened: "" }),
    n: () => switchNative(model),
    u: () => toggle("unfolded"),
    t: switchTheme,
    Backspace: flame.zoomOut,
    Escape: undoOne,
  };
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || helpDialog.open) return;
    if (target === searchField) {
      if (key === "Enter" || key === "Escape") focusView();
      if (key === "Escape") choose({ search: "" });
    } else if (target instanceof HTMLInputElement || event.defaultPrevented) {
      return;
    } else if (keys[key] || moveRange(model, key)) {
      event.preventDefault();
      keys[key]?.();
    }
  });
  matchMedia("(prefers-color-scheme: dark)").onchange = render;
  followState(render);
  flame.element.focus({ preventScroll: true });
  // The first click on a recursive function would otherwise wait for this.
  setTimeout(() => model.tree.standIns, IDLE_DELAY);
}

function undoOne() {
  const keys = /** @type {const} */ ([
    "search",
    "zoom",
    "merged",
    "call",
    "function",
    "range",
    "labels",
    "threads",
    "processes",
  ]);
  const key = keys.find((it) => state[it]);
  if (key) choose({ [key]: "" });
}

/** @param {Model} model */
function showEmptyProfile(model) {
  const summary = summaryView(model);
  document.documentElement.dataset.theme = model.isDark ? "dark" : "light";
  document.body.append(pageHeader(model, []), el("p", "message", "This profile has no samples."), summary.element);
  summary.render();
}

try {
  const model = new Model(await readPage());
  if (model.present().length > 0 || model.whole().total[0] > 0) showProfile(model);
  else showEmptyProfile(model);
} catch (error) {
  document.body.replaceChildren(
    el("p", "message", `This page cannot be shown (${error}). It needs a browser from 2023 or later.`),
  );
  throw error;
}
