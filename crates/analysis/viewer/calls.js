// Sums and searches over the single calls of a trace.

import { CALL, firstWhere } from "viewer/page.js";

/** @import { Filter } from "viewer/filter.js" */
/** @import { Model } from "viewer/model.js" */
/** @import { Lane } from "viewer/page.js" */
/** @import { Sums } from "viewer/weights.js" */

/** @typedef {{lane: Lane, at: number}} Call */

/** Visits the calls of the chosen threads that began before the range's end. @param {Model} model @param {Filter} filter @param {(lane: Lane, at: number) => void} visit */
function forEachCall({ lanes }, { tracks, range }, visit) {
  for (const lane of tracks.flatMap(({ thread }) => lanes.get(thread) ?? [])) {
    const past = firstWhere(lane.start.length, (at) => lane.start[at] >= (range?.[1] ?? Infinity));
    for (let at = 0; at < past; at++) visit(lane, at);
  }
}

/** A call's time within a range. @param {Lane} lane @param {number} at @param {Filter} filter */
function timeWithin({ start, duration }, at, { range }) {
  return range
    ? Math.max(0, Math.min(range[1], start[at] + duration[at]) - Math.max(range[0], start[at]))
    : duration[at];
}

/** A call counts where it begins. @param {Lane} lane @param {number} at @param {Filter} filter */
function countWithin({ start, flags }, at, { range }) {
  return Number(start[at] >= (range?.[0] ?? 0) && !(flags[at] & CALL.resumed));
}

/** Adds the calls of a complete trace to their nodes. @param {Model} model @param {Filter} filter @param {Sums} sums */
export function addCalls(model, filter, { own, count }) {
  /** The node of the latest call at each depth. @type {number[]} */
  const path = [];
  forEachCall(model, filter, (lane, at) => {
    const depth = lane.depth[at];
    const node = (path[depth] = lane.node[at]);
    const time = timeWithin(lane, at, filter);
    count[node] += countWithin(lane, at, filter);
    own[node] += filter.measure.counts ? countWithin(lane, at, filter) : time;
    if (depth > 0 && !filter.measure.counts) own[path[depth - 1]] -= time;
  });
}

/** All that `addCalls` would add. @param {Model} model @param {Filter} filter */
export function weightOfCalls(model, filter) {
  let sum = 0;
  forEachCall(model, filter, (lane, at) => {
    if (filter.measure.counts) sum += countWithin(lane, at, filter);
    else if (lane.depth[at] === 0) sum += timeWithin(lane, at, filter);
  });
  return sum;
}

/** Visits the calls that both begin and end in the selection. @param {Model} model @param {(lane: Lane, at: number) => void} visit */
function forEachWholeCall(model, visit) {
  const filter = { ...model.filter(), range: model.range() };
  const [start, end] = filter.range ?? [0, Infinity];
  forEachCall(model, filter, (lane, at) => {
    const isWithin = lane.start[at] >= start && lane.start[at] + lane.duration[at] <= end;
    if (isWithin && !(lane.flags[at] & (CALL.resumed | CALL.clipped))) visit(lane, at);
  });
}

/** The durations of each function's calls in the selection, or -1 where they are not known. @param {Model} model */
export function durationsOf(model) {
  const { functions, trace } = model.page;
  const unknown = () => new Float64Array(functions.length).fill(-1);
  const least = unknown();
  const greatest = unknown();
  const sums = new Float64Array(functions.length);
  const counts = new Float64Array(functions.length);
  /** @param {number[]} figures */
  function add([func, count, sum, shortest, longest]) {
    least[func] = counts[func] > 0 ? Math.min(least[func], shortest) : shortest;
    greatest[func] = Math.max(greatest[func], longest);
    counts[func] += count;
    sums[func] += sum;
  }
  if (model.range()) {
    forEachWholeCall(model, ({ function: func, duration }, at) =>
      add([func[at], 1, duration[at], duration[at], duration[at]]),
    );
  } else {
    const threads = new Set(model.filter().tracks.map(({ thread }) => thread));
    for (const [thread, ...figures] of trace?.durations ?? []) if (threads.has(thread)) add(figures);
  }
  // A page that lacks the shortest calls still has the longest.
  if (model.range() && !trace?.complete) return { least: unknown(), mean: unknown(), greatest };
  return { least, mean: sums.map((sum, func) => (counts[func] > 0 ? Math.floor(sum / counts[func]) : -1)), greatest };
}

/** @param {Model} model @param {number} func */
export function slowestCall(model, func) {
  let slowest = /** @type {Call | null} */ (null);
  forEachWholeCall(model, (lane, at) => {
    if (lane.function[at] !== func) return;
    if (!slowest || lane.duration[at] > slowest.lane.duration[slowest.at]) slowest = { lane, at };
  });
  return slowest;
}

/** @param {Call} call @returns {Call | null} */
export function callerOfCall({ lane, at }) {
  const caller = lane.depth[at] > 0 ? lane.depth.lastIndexOf(lane.depth[at] - 1, at) : -1;
  return caller < 0 ? null : { lane, at: caller };
}

/** In order of time. @param {Call} call @returns {Call[]} */
export function calleesOfCall({ lane, at }) {
  const callees = [];
  for (let next = at + 1; lane.depth[next] > lane.depth[at]; next++) {
    if (lane.depth[next] === lane.depth[at] + 1) callees.push({ lane, at: next });
  }
  return callees;
}
