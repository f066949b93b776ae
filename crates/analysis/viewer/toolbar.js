// The tabs and the search above a view, and the options and the legend around it.

import { el, fill, swatch } from "viewer/dom.js";
import { amount, grouped, moment } from "viewer/format.js";
import { chosenLabels } from "viewer/filter.js";
import { briefName } from "viewer/names.js";
import { GROUPINGS } from "viewer/palette.js";
import { search } from "viewer/search.js";
import { choose, numbersIn, state, toggle } from "viewer/state.js";

/** @import { Model } from "viewer/model.js" */
/** @import { State } from "viewer/state.js" */

export const searchField = el("input", {
  type: "search",
  placeholder: "Search functions  /",
  ariaLabel: "Search functions",
  spellcheck: false,
});

/** @param {Model} model @param {{key: string, title: string}[]} views */
export function toolbarView(model, views) {
  const [tabs, options, found] = [el("nav", { ariaLabel: "Views" }), el("div", "options"), el("output")];
  const filters = el("div", "filters");
  const legend = el("footer", "legend");
  const asPattern = el(
    "button",
    { id: "pattern", title: "Search by regular expression", onclick: () => toggle("pattern") },
    ".*",
  );
  searchField.oninput = () => choose({ search: searchField.value }, state.search !== "");

  /** @param {string} view */
  function render(view) {
    const tab = (/** @type {typeof views[0]} */ { key, title }) =>
      el(
        "button",
        { id: `view-${key}`, ariaCurrent: String(key === view), onclick: () => choose({ view: key }) },
        title,
      );
    fill(tabs, ...views.map(tab));
    fill(options, ...optionsOf(model, view));
    fill(filters, ...filtersOf(model, view));
    fill(legend, ...(view === "" || view === "chart" ? legendOf(model, view) : []));
    if (searchField.value !== state.search) searchField.value = state.search;
    const matches = model.matches();
    const count = matches && grouped(model.present().filter((func) => matches[func]).length);
    found.textContent = search.status || (count && `${count} found · ${model.share(model.matchedWeight())}`);
    asPattern.ariaPressed = String(state.pattern !== "");
  }
  const element = el("div", "toolbar", tabs, options, el("div", "search", searchField, found, asPattern));
  return { element, filters, legend, render };
}

/** @param {Model} model @param {string} view */
function optionsOf(model, view) {
  const isFlame = view === "";
  const isChange = model.isComparison;
  const native = {
    id: "native",
    title: "Show C, C++ and Rust, or charge them to the code that called them (n)",
    ariaPressed: String(model.variant === 0),
    onclick: () => switchNative(model),
  };
  const measures = model.measures.map(({ key, name }) => [key, name]);
  const groupings = Object.keys(GROUPINGS).map((key) => [key, `Colour by ${key}`]);
  return [
    !isChange && measures.length > 1 && menu("measure", "What to count", measures, model.filter().measure.key),
    model.page.variants.length > 1 && el("button", native, "Native"),
    isFlame &&
      switchButton("inverted", "Invert", "Put the innermost functions at the top (i)", { zoom: "", opened: "" }),
    isFlame && switchButton("unfolded", "Unfold", "Show every frame of a run that has one weight (u)"),
    isFlame &&
      isChange &&
      switchButton("before", "Widths before", "Size boxes by the earlier profile, to see what is gone"),
    isChange && switchButton("scaled", "Same total", "Scale the earlier profile to this one's total"),
    !isChange && view !== "source" && menu("colour", "Colour", groupings, model.grouping),
  ];
}

/** @param {Model} model */
export function switchNative(model) {
  if (model.page.variants.length > 1) choose({ native: String(model.variant), zoom: "", opened: "" });
}

/** @param {keyof State} key @param {string} label @param {string} title @param {Partial<State>} more */
function switchButton(key, label, title, more = {}) {
  return el(
    "button",
    { id: key, title, ariaPressed: String(state[key] !== ""), onclick: () => toggle(key, more) },
    label,
  );
}

/** @param {keyof State} key @param {string} ariaLabel @param {string[][]} choices @param {string} chosen */
function menu(key, ariaLabel, choices, chosen) {
  const items = choices.map(([value, name]) => el("option", { value, selected: value === chosen }, name));
  const select = el("select", { id: key, ariaLabel, onchange: () => choose({ [key]: select.value }) }, ...items);
  return select;
}

/** A button for each thing that narrows the view, which undoes it. @param {Model} model @param {string} view */
function filtersOf(model, view) {
  const { page } = model;
  const { tracks, range: counted } = model.filter();
  const range = model.range();
  const merged = model.functionIn(state.merged);
  /** @param {string} label @param {Partial<State>} undoing */
  const chip = (label, undoing) =>
    el("button", { title: "Remove", onclick: () => choose(undoing) }, el("span", {}, label), " ✕");
  const whole = model.whole().total[0];
  const isPart = model.unit === page.unit && model.total !== whole;
  const length = range ? range[1] - range[0] : 0;
  const isRounded = counted && counted[1] - counted[0] > 1.01 * length;
  const rounding = isRounded && `, counted in whole steps of ${amount(page.tick, "nanoseconds")}`;
  const processes = model.isComparison ? [] : numbersIn(state.processes).flatMap((at) => page.processes[at] ?? []);
  const labels = model.isComparison ? [] : chosenLabels(page);
  return [
    range && chip(`${amount(length, "nanoseconds")} from ${moment(range[0], length / 100)}`, { range: "" }),
    processes.length > 0 &&
      chip(processes.length === 1 ? processes[0].command : `${processes.length} processes`, { processes: "" }),
    !model.isComparison &&
      numbersIn(state.threads).length > 0 &&
      chip(tracks.length === 1 ? tracks[0].name : `${tracks.length} threads`, { threads: "" }),
    ...labels.map((label) => {
      const { name, values } = page.keys[label[0]];
      const others = labels.filter((it) => it !== label).map((it) => it.join("-"));
      return chip(label[1] > 0 ? `${name}: ${values[label[1]]}` : `no ${name}`, { labels: others.join(",") });
    }),
    view === "" &&
      merged > 0 &&
      chip(`${state.inverted ? "Callers" : "Callees"} of ${briefName(page.functions[merged])}`, {
        merged: "",
        zoom: "",
      }),
    view === "" && state.zoom !== "" && chip("Zoomed", { zoom: "" }),
    el("span", {}, model.amount(model.total), isPart && ` of ${model.amount(whole)}`, rounding),
  ];
}

/** @param {Model} model @param {string} view */
function legendOf(model, view) {
  const { page } = model;
  const palette = model.palette();
  /** @param {string} colour @param {string} name */
  const entry = (colour, name) => el("span", {}, swatch(colour), name);
  const colours = model.base()
    ? [
        entry(palette.change(0, 1), "grew"),
        entry(palette.change(1, 1), "same, or within noise"),
        entry(palette.change(1, 0), "shrank"),
      ]
    : palette.groups.map((name, group) => entry(palette.mark(group), name));
  return [
    ...colours,
    page.sites.inlined.includes(1) && el("em", {}, model.base() ? "inlined" : "paler: inlined"),
    page.functions.some(({ kind }) => kind === "cut") && entry("var(--cut-stripes)", "cut stack"),
    view === "chart" && el("span", "hint", "Click or Ctrl+wheel to zoom, Shift+wheel to move"),
  ];
}
