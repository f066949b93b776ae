// The sortable table of functions.

import { chooseCall } from "viewer/call.js";
import { durationsOf, slowestCall } from "viewer/calls.js";
import { changeCell, changeOfFunction } from "viewer/changes.js";
import { el, fill, swatch, withBar } from "viewer/dom.js";
import { countName } from "viewer/filter.js";
import { amount, grouped } from "viewer/format.js";
import { cached } from "viewer/model.js";
import { rememberScroll } from "viewer/scroll.js";
import { choose, state } from "viewer/state.js";

/** @import { Model } from "viewer/model.js" */

/**
 * @typedef {object} Column
 * @property {string} key
 * @property {string} title
 * @property {(func: number) => number | string} value What it sorts by: numbers fall, and text rises.
 * @property {(func: number) => HTMLElement} cell
 */

const ROWS_AT_A_TIME = 200;

/** The first is the one to sort by, until the reader chooses. @param {Model} model @returns {Column[]} */
function columnsOf(model) {
  const { functions } = model.page;
  const { unit } = model;
  const { own, total, count } = model.functions();
  const base = model.base()?.functions;
  const palette = model.palette();

  /** @param {string} key @param {string} title @param {Float64Array} weights @returns {Column} */
  const weightColumn = (key, title, weights) => ({
    key,
    title,
    value: (func) => weights[func],
    cell(func) {
      const cell = el(
        "td",
        { className: "number", title: `${grouped(weights[func])} ${unit}` },
        model.amount(weights[func]),
      );
      if (!base) withBar(cell, weights[func] / model.total).append(el("small", {}, model.share(weights[func])));
      return cell;
    },
  });
  /** @param {string} key @param {string} title @param {"own" | "total"} part @returns {Column} */
  const changeColumn = (key, title, part) => ({
    key,
    title,
    value: (func) => Math.abs(model.functions()[part][func] - (base?.[part][func] ?? 0)),
    cell: (func) => changeCell(model, "td", changeOfFunction(model, func, part)),
  });

  const columns = base
    ? [
        changeColumn("change", "Self change", "own"),
        weightColumn("before", "Self before", base.own),
        weightColumn("self", "Self after", own),
        changeColumn("total", "Total change", "total"),
      ]
    : [weightColumn("self", "Self", own), weightColumn("total", "Total", total)];
  const title = countName(model.page);
  if (title && !base && unit !== "count") {
    columns.push({
      key: "count",
      title,
      value: (func) => count[func],
      cell: (func) => el("td", "number", grouped(count[func])),
    });
  }
  if (model.page.trace) columns.push(...durationColumns(model));
  columns.push({
    key: "name",
    title: "Function",
    value: (func) => functions[func].name,
    cell: (func) =>
      el(
        "td",
        { className: "name", title: functions[func].name },
        swatch(palette.mark(palette.groupOf[func])),
        functions[func].name,
      ),
  });
  if (functions.some(({ library }) => library)) {
    columns.push({
      key: "library",
      title: "Library",
      value: (func) => functions[func].library,
      cell: (func) => el("td", "library", functions[func].library),
    });
  }
  return columns;
}

/** A function's longest duration leads to that call. @param {Model} model @returns {Column[]} */
function durationColumns(model) {
  const durations = durationsOf(model);
  const titles = /** @type {const} */ ([
    ["least", "Least"],
    ["mean", "Mean"],
    ["greatest", "Greatest"],
  ]);
  const known = titles.filter(([key]) => durations[key].some((it) => it >= 0));
  return known.map(([key, title]) => ({
    key,
    title,
    value: (func) => durations[key][func],
    cell(func) {
      const duration = durations[key][func];
      if (duration < 0) return el("td", "number");
      const text = amount(duration, "nanoseconds");
      /** @param {MouseEvent} event */
      const onclick = (event) => {
        const call = slowestCall(model, func);
        if (call) event.stopPropagation();
        if (call) chooseCall(model, call);
      };
      const isLink = key === "greatest" && duration >= model.shortestCall;
      const content = isLink ? el("button", { className: "link", tabIndex: -1, onclick }, text) : text;
      return el("td", { className: `number ${key}`, title: `${grouped(duration)} nanoseconds` }, content);
    },
  }));
}

/** @param {Model} model */
export function tableView(model) {
  const [head, body] = [el("tr"), el("tbody")];
  const nothing = el("p", "message", "No function matches.");
  const element = el("div", "scroller", el("table", "functions", el("thead", {}, head), body), nothing);

  const sorted = cached(
    () => [model.functions(), model.base(), model.matches(), model.palette(), state.sort],
    () => {
      const [columns, matches, { total }] = [columnsOf(model), model.matches(), model.functions()];
      const column = columns.find(({ key }) => key === state.sort.replace("-", "")) ?? columns[0];
      const sign = state.sort.startsWith("-") ? -1 : 1;
      const order = model.present().filter((func) => matches?.[func] ?? true);
      order.sort((a, b) => sign * compareValues(column.value(a), column.value(b)) || total[b] - total[a]);
      fill(head, ...columns.map((it) => heading(it, it === column ? sign : 0)));
      fill(body);
      nothing.hidden = order.length > 0;
      return { columns, order };
    },
  );

  function addRows() {
    const { columns, order } = sorted();
    for (const func of order.slice(body.rows.length, body.rows.length + ROWS_AT_A_TIME)) {
      const row = el("tr", { tabIndex: -1 }, ...columns.map((column) => column.cell(func)));
      row.onclick = () => choose({ function: String(func), call: "" });
      row.ondblclick = () => choose({ view: "source" });
      body.append(row);
    }
    markChosen();
  }

  /** Tab reaches one row, and the arrow keys the others. */
  function markChosen() {
    const chosen = sorted().order.indexOf(model.chosen);
    [...body.rows].forEach((row, at) => {
      row.classList.toggle("chosen", at === chosen);
      row.tabIndex = at === (body.rows[chosen] ? chosen : 0) ? 0 : -1;
    });
  }

  element.onscroll = () => element.scrollTop + 2 * element.clientHeight > element.scrollHeight && addRows();
  rememberScroll("view", element, (top) => {
    while (element.scrollHeight < top + element.clientHeight && body.rows.length < sorted().order.length) addRows();
    element.scrollTop = top;
  });
  body.onkeydown = (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1, Enter: 0 }[event.key];
    if (step === undefined || !(event.target instanceof HTMLTableRowElement)) return;
    event.preventDefault();
    const row = body.rows[event.target.sectionRowIndex + step];
    row?.focus();
    if (row) choose({ function: String(sorted().order[row.sectionRowIndex]), call: "" }, model.chosen > 0);
  };

  return {
    element,
    render() {
      sorted();
      if (body.rows.length === 0) addRows();
      else markChosen();
    },
  };
}

/** @param {Column} column @param {number} sign 1 if the table is sorted by it, -1 if in reverse, and otherwise 0. */
function heading({ key, title }, sign) {
  const isText = key === "name" || key === "library";
  const button = el(
    "button",
    { id: `sort-${key}`, onclick: () => choose({ sort: sign > 0 ? `-${key}` : key }) },
    title,
  );
  const ariaSort = sign === 0 ? "none" : sign > 0 === isText ? "ascending" : "descending";
  return el("th", { className: isText ? key : `number ${key}`, ariaSort }, button);
}

/** @param {number | string} a @param {number | string} b */
function compareValues(a, b) {
  return typeof a === "number" ? Number(b) - a : Number(a > b) - Number(a < b);
}
