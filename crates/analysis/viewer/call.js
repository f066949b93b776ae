// The side panel of one call of a trace.

import { calleesOfCall, callerOfCall } from "viewer/calls.js";
import { el, withBar } from "viewer/dom.js";
import { amount, grouped, moment } from "viewer/format.js";
import { briefName } from "viewer/names.js";
import { CALL } from "viewer/page.js";
import { rangeChoice, stretched } from "viewer/range.js";
import { choose } from "viewer/state.js";
import { factList } from "viewer/tooltip.js";

/** @import { Call } from "viewer/calls.js" */
/** @import { Model } from "viewer/model.js" */
/** @import { Page } from "viewer/page.js" */

const MAX_CALLEES = 200;

/** @type {[number, string][]} */
const REMARKS = [
  [CALL.resumed, "It began before this part of it."],
  [CALL.clipped, "It goes on after the time of this page."],
  [CALL.unwound, "It did not return: it was unwound, or its thread or the recording ended."],
  [CALL.suspended, "Its coroutine was switched out."],
];

/** A call as `replay` writes it: `fib(3) = 2`. @param {Page} page @param {Call} call */
export function callText({ functions }, { lane, at }) {
  const { owner, base, mark } = functions[lane.function[at]];
  const values = lane.values[at];
  if (!values) return briefName(functions[lane.function[at]]);
  return `${owner}${base}${mark}(${values[0]})${values[1] && ` = ${values[1]}`}`;
}

/** Shows a call in the chart, on a thread of its own. @param {Model} model @param {Call} call */
export function chooseCall(model, { lane, at }) {
  const range = stretched([lane.start[at], lane.start[at] + lane.duration[at]], 1.1);
  const threads = model.filter().tracks.length > 1 ? { threads: String(lane.thread) } : {};
  choose({
    view: "chart",
    call: `${lane.thread}-${at}`,
    function: String(lane.function[at]),
    ...rangeChoice(model, range),
    ...threads,
  });
}

/** @param {Model} model @param {Call} call */
export function callDetails(model, call) {
  const { page } = model;
  const { lane, at } = call;
  const { name, library } = page.functions[lane.function[at]];
  const duration = lane.duration[at];
  const caller = callerOfCall(call);
  const callees = calleesOfCall(call);
  const inCallees = callees.reduce((sum, it) => sum + lane.duration[it.at], 0);
  const own = lane.own[at] ?? duration - inCallees;
  const [values, result] = lane.values[at] ?? ["", ""];
  const time = (/** @type {number} */ nanoseconds) => amount(nanoseconds, "nanoseconds");
  /** @param {Call} other */
  function item(other) {
    const text = callText(page, other);
    const label = el("span", "name", el("span", {}, text));
    const button = el(
      "button",
      { title: text, onclick: () => chooseCall(model, other) },
      label,
      el("span", {}, time(lane.duration[other.at])),
    );
    return other === caller ? button : withBar(button, lane.duration[other.at] / duration);
  }
  return [
    el("button", { className: "back", onclick: () => choose({ call: "" }) }, "← All its calls"),
    el("h2", "function", name),
    el("p", {}, library),
    factList([
      ["Duration", time(duration)],
      ["Self", time(own)],
      ["Start", moment(lane.start[at], duration / 10)],
      ["Thread", page.tracks.find(({ thread }) => thread === lane.thread)?.name ?? ""],
      values !== "" && ["Arguments", values],
      result !== "" && ["Result", result],
    ]),
    ...REMARKS.map(([flag, text]) => (lane.flags[at] & flag) > 0 && el("p", {}, text)),
    page.trace?.withheld &&
      el("p", {}, "Arguments and results are left out, since pages get shared. Export with --values to include them."),
    caller && el("h2", {}, "Caller"),
    caller && el("div", "ranked callers", item(caller)),
    el("h2", {}, "Callees", el("small", {}, "in order")),
    el(
      "div",
      "ranked callees",
      ...callees.slice(0, MAX_CALLEES).map(item),
      callees.length > MAX_CALLEES && el("p", {}, `and ${grouped(callees.length - MAX_CALLEES)} more`),
      own + inCallees < duration && el("p", {}, `${time(duration - own - inCallees)} in calls too short for this page`),
      own === duration && callees.length === 0 && el("p", {}, "None"),
    ),
  ];
}
