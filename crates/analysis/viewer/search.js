// Finds the functions whose names hold the search. A regular expression can take hours, so a worker tries it.

import { refresh, state } from "viewer/state.js";

/** @import { Func } from "viewer/page.js" */

/** Milliseconds that a regular expression may take. */
const TIME_LIMIT = 10_000;

const WORKER = `onmessage = ({ data: [pattern, names] }) => postMessage(names.map((name) => pattern.test(name)));`;

/** `matches` is by function, or null without a search. `status` says why there are none yet. */
export const search = { matches: /** @type {boolean[] | null} */ (null), status: "" };

let searched = "";
let cancel = () => {};

/** Starts over if the search has changed. @param {Func[]} functions */
export function followSearch(functions) {
  const wanted = state.search && `${state.pattern}:${state.search}`;
  if (wanted === searched) return;
  searched = wanted;
  cancel();
  search.matches = null;
  search.status = "";
  if (state.search && state.pattern) {
    tryPattern(functions);
  } else if (state.search) {
    const text = state.search.toLowerCase();
    search.matches = functions.map(({ name, kind }) => kind !== "root" && name.toLowerCase().includes(text));
  }
}

/** @param {Func[]} functions */
function tryPattern(functions) {
  let pattern;
  try {
    // A leading `.*` changes no match, and multiplies the work by the length of a name.
    pattern = new RegExp(state.search.replace(/^\.\*\??/, ""), "i");
  } catch {
    search.status = "not a pattern";
    return;
  }
  const worker = new Worker(`data:text/javascript,${encodeURIComponent(WORKER)}`);
  /** @param {boolean[] | null} matches @param {string} status */
  const finish = (matches, status) => {
    cancel();
    Object.assign(search, { matches, status });
    refresh();
  };
  const timer = setTimeout(() => finish(null, "pattern too slow"), TIME_LIMIT);
  cancel = () => {
    clearTimeout(timer);
    worker.onmessage = null;
    worker.terminate();
  };
  worker.onmessage = ({ data }) =>
    finish(
      functions.map(({ kind }, func) => kind !== "root" && data[func]),
      "",
    );
  worker.postMessage([pattern, functions.map(({ name }) => name)]);
  search.status = "searching…";
}
