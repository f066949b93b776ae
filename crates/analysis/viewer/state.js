// All that the reader has chosen lives in the URL's fragment, so that Back works and a link shows the same view.

/** Every choice is text, and is empty until it is made. */
const UNCHOSEN = {
  view: "",
  /** The number of the chosen function. */
  function: "",
  /** A box of the flame graph, as one of its nodes and its depth: `12-3`. */
  zoom: "",
  search: "",
  inverted: "",
  /** The number of the function whose calls are merged at the top of the flame graph. */
  merged: "",
  unfolded: "",
  colour: "",
  measure: "",
  /** Thread numbers: `0,4`. */
  threads: "",
  /** Nanoseconds: `1000-2500`. */
  range: "",
  /** A column of the table, after a minus sign if it is reversed. */
  sort: "",
  /** In a comparison: whether widths are the earlier profile's, and whether it is scaled to the same total. */
  before: "",
  scaled: "",
  theme: "",
};

/** @typedef {typeof UNCHOSEN} State */

/** @type {State} */
export const state = { ...UNCHOSEN };

let onStateChange = () => {};

/** Calls `listener` now, and after each change. @param {() => void} listener */
export function followState(listener) {
  onStateChange = listener;
  addEventListener("hashchange", () => readFragment() && listener());
  readFragment();
  listener();
}

/**
 * @param {Partial<State>} changes
 * @param {boolean} isMinor Whether Back should pass over the state that is left, as over each letter of a search.
 */
export function choose(changes, isMinor = false) {
  const chosen = Object.entries({ ...state, ...changes }).filter(([, value]) => value !== "");
  location[isMinor ? "replace" : "assign"](`#${new URLSearchParams(chosen)}`);
  if (readFragment()) onStateChange();
}

/** @param {keyof State} key @param {Partial<State>} more */
export function toggle(key, more = {}) {
  choose({ ...more, [key]: state[key] ? "" : "1" });
}

/** The whole numbers in a choice. A fragment can be edited, so they may be too few or too large. @param {string} text */
export function numbersIn(text) {
  return text.match(/\d{1,16}/g)?.map(Number) ?? [];
}

/** @returns {boolean} Whether anything changed. */
function readFragment() {
  const [fragment, old] = [new URLSearchParams(location.hash.slice(1)), JSON.stringify(state)];
  Object.assign(state, Object.fromEntries(Object.keys(UNCHOSEN).map((key) => [key, fragment.get(key) ?? ""])));
  return JSON.stringify(state) !== old;
}
