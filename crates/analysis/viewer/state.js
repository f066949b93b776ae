// All that the reader has chosen lives in the URL's fragment, so that Back works and a link shows the same view.

import { restoreScrolls, scrollPositions } from "viewer/scroll.js";

/** Every choice is text, and is empty until it is made. */
const UNCHOSEN = {
  view: "",
  /** The number of the chosen function. */
  function: "",
  /** One call of a trace, as its thread and its position there: `0-17`. */
  call: "",
  /** A box of the flame graph, as one of its nodes and its depth: `12-3`. */
  zoom: "",
  /** The folded runs that were opened, each as its last box and its length: `12-9-5,40-20-7`. */
  opened: "",
  search: "",
  /** Whether the search is a regular expression. */
  pattern: "",
  inverted: "",
  /** The number of the function whose calls are merged at the top of the flame graph. */
  merged: "",
  unfolded: "",
  /** `1` with native frames and `0` without. */
  native: "",
  colour: "",
  measure: "",
  /** Thread numbers: `0,4`. */
  threads: "",
  processes: "",
  /** The numbers of keys, each with that of a value: `0-2,1-7`. */
  labels: "",
  /** What the timeline's lanes are: threads, `processes`, or the number of a key. */
  lanes: "",
  /** Text that a lane's name must hold. */
  named: "",
  /** The height of the list of lanes in pixels. */
  height: "",
  /** Nanoseconds, from the first up to the second: `1000-2500`. */
  range: "",
  /** A column of the table, after a minus sign if it is reversed. */
  sort: "",
  /** In a comparison: whether widths are the earlier profile's, and whether it is scaled to the same total. */
  before: "",
  scaled: "",
  theme: "",
};

/** Milliseconds between minor changes of the URL. Browsers refuse a flood of them, as from a key that is held. */
const REWRITE_INTERVAL = 100;

/** @typedef {typeof UNCHOSEN} State */

/** @type {State} */
export const state = { ...UNCHOSEN };

let onStateChange = () => {};
let rewriteTimer = 0;
let rewrittenAt = -Infinity;

/** Calls `listener` now, and after each change. @param {() => void} listener */
export function followState(listener) {
  onStateChange = listener;
  history.scrollRestoration = "manual";
  addEventListener("hashchange", followFragment);
  addEventListener("scroll", rewriteSoon, true);
  followFragment();
}

/** Draws the page again, after a change that is no choice. */
export function refresh() {
  onStateChange();
}

/**
 * @param {Partial<State>} changes
 * @param {boolean} isMinor Whether Back should pass over the state that is left, as over each letter of a search.
 */
export function choose(changes, isMinor = false) {
  if (Object.entries(changes).every(([key, value]) => state[/** @type {keyof State} */ (key)] === value)) return;
  if (!isMinor) rewrite();
  Object.assign(state, changes);
  onStateChange();
  if (isMinor) rewriteSoon();
  else history.pushState(null, "", fragment());
}

/** @param {keyof State} key @param {Partial<State>} more */
export function toggle(key, more = {}) {
  choose({ ...more, [key]: state[key] ? "" : "1" });
}

/** The whole numbers in a choice. A fragment can be edited, so they may be too few or too large. @param {string} text */
export function numbersIn(text) {
  return text.match(/\d{1,16}/g)?.map(Number) ?? [];
}

function fragment() {
  const chosen = Object.entries({ ...state, scroll: scrollPositions() }).filter(([, value]) => value !== "");
  return `#${new URLSearchParams(chosen)}`;
}

function rewrite() {
  clearTimeout(rewriteTimer);
  if (fragment() === (location.hash || "#")) return;
  rewrittenAt = performance.now();
  history.replaceState(null, "", fragment());
}

function rewriteSoon() {
  clearTimeout(rewriteTimer);
  const wait = rewrittenAt + REWRITE_INTERVAL - performance.now();
  if (wait > 0) rewriteTimer = setTimeout(rewrite, wait);
  else rewrite();
}

function followFragment() {
  clearTimeout(rewriteTimer);
  const fields = new URLSearchParams(location.hash.slice(1));
  Object.assign(state, Object.fromEntries(Object.keys(UNCHOSEN).map((key) => [key, fields.get(key) ?? ""])));
  onStateChange();
  restoreScrolls(fields.get("scroll") ?? "");
}
