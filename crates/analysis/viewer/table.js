// The sortable table of functions.

import { el, fill, swatch, withBar } from "./dom.js";
import { grouped, signed } from "./format.js";
import { cached } from "./model.js";
import { choose, state } from "./state.js";
import { countName } from "./weights.js";

/** @import { Model } from "./model.js" */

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
  const [{ functions }, { unit }] = [model.page, model];
  const [{ own, total, count }, base, palette] = [model.functions(), model.base()?.functions, model.palette()];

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
  /** @param {string} key @param {string} title @param {Float64Array} before @param {Float64Array} after @returns {Column} */
  const changeColumn = (key, title, before, after) => ({
    key,
    title,
    value: (func) => Math.abs(after[func] - before[func]),
    cell: (func) => el("td", `number ${trend(after[func] - before[func])}`, signed(after[func] - before[func], unit)),
  });

  const columns = base
    ? [
        changeColumn("change", "Self change", base.own, own),
        weightColumn("before", "Self before", base.own),
        weightColumn("self", "Self after", own),
        changeColumn("total", "Total change", base.total, total),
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

/** The class that colours a change. @param {number} change */
export function trend(change) {
  return change >= 0.5 ? "grew" : change <= -0.5 ? "shrank" : "";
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
      row.onclick = () => choose({ function: String(func) });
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
  body.onkeydown = (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1, Enter: 0 }[event.key];
    if (step === undefined || !(event.target instanceof HTMLTableRowElement)) return;
    event.preventDefault();
    const row = body.rows[event.target.sectionRowIndex + step];
    row?.focus();
    if (row) choose({ function: String(sorted().order[row.sectionRowIndex]) }, model.chosen > 0);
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
  return el("th", { className: isText ? key : "number", ariaSort }, button);
}

/** @param {number | string} a @param {number | string} b */
function compareValues(a, b) {
  return typeof a === "number" ? Number(b) - a : Number(a > b) - Number(a < b);
}
