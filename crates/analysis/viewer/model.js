// What follows from the page's data and the reader's choices. Each result is kept until a choice behind it changes.

import { Graph } from "./boxes.js";
import { amount, percent } from "./format.js";
import { GROUPINGS, Palette } from "./palette.js";
import { numbersIn, state } from "./state.js";
import { Tree } from "./tree.js";
import { blankSums, countName, measuresOf, tally, weigh, withTotals } from "./weights.js";

/** @import { Page, Unit } from "./page.js" */
/** @import { Filter, Sums } from "./weights.js" */

/**
 * A function that gives what `compute` last gave, unless one of the `inputs` has changed.
 * @template T
 * @param {() => unknown[]} inputs
 * @param {() => T} compute
 * @returns {() => T}
 */
export function cached(inputs, compute) {
  /** @type {{inputs: unknown[], result: T} | undefined} */
  let last;
  return () => {
    const now = inputs();
    if (!last || last.inputs.some((input, at) => input !== now[at])) last = { inputs: now, result: compute() };
    return last.result;
  };
}

export class Model {
  /** Holds the weights of each selection in turn. */
  #room;

  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    this.tree = new Tree(page);
    this.measures = measuresOf(page);
    /** @type {Filter} */
    this.everything = { tracks: page.tracks, range: null, slack: page.stretch, measure: this.measures[0] };
    this.whole = weigh(this.tree, this.everything, blankSums(this.tree, countName(page) !== ""));
    this.#room = blankSums(this.tree, countName(page) !== "");
    this.wholeFunctions = this.#byFunction(this.whole, page.totals[0]);
    const ends = page.calls.map(({ start, duration }) =>
      start.reduce((end, it, at) => Math.max(end, it + duration[at]), 0),
    );
    /** When the last sample or call ends, or 0 in a profile without times. */
    this.end = ends.reduce((a, b) => Math.max(a, b), page.last);
  }

  filter = cached(
    () => [state.threads, state.range, state.measure],
    /** @returns {Filter} */
    () => {
      // The earlier of two profiles has no samples in the page, so a comparison is always of the whole.
      if (this.page.base || !(state.threads || state.range || state.measure)) return this.everything;
      const [threads, [start, end]] = [numbersIn(state.threads), numbersIn(state.range)];
      return {
        ...this.everything,
        tracks: this.page.tracks.filter(({ thread }) => threads.length === 0 || threads.includes(thread)),
        range: start < end && this.end > 0 ? [start, end] : null,
        measure: this.measures.find(({ key }) => key === state.measure) ?? this.measures[0],
      };
    },
  );

  /** The selected samples by node. @type {() => Sums} */
  weights = cached(
    () => [this.filter()],
    () => (this.filter() === this.everything ? this.whole : weigh(this.tree, this.filter(), this.#room)),
  );

  /** @type {() => Sums} */
  functions = cached(
    () => [this.weights()],
    () => (this.weights() === this.whole ? this.wholeFunctions : this.#byFunction(this.weights(), null)),
  );

  /** The earlier profile of a comparison, by node and by function. */
  base = cached(
    () => [state.scaled],
    () => {
      const { base, totals } = this.page;
      if (!base) return null;
      const scale = state.scaled ? this.total / (base.reduce((a, b) => a + b) || 1) : 1;
      const own = new Float64Array(base).map((weight) => weight * scale);
      const weights = withTotals(this.tree, { ...blankSums(this.tree, false), own });
      return {
        weights,
        functions: this.#byFunction(
          weights,
          totals[1]?.map((total) => total * scale),
        ),
      };
    },
  );

  /** The numbers of the functions that have any weight or calls. */
  present = cached(
    () => [this.functions()],
    () => {
      const [{ total, count }, base] = [this.functions(), this.base()?.functions];
      const isPresent = (/** @type {number} */ func) => total[func] + count[func] + (base?.total[func] ?? 0) > 0;
      return [...total.keys()].filter((func) => this.page.functions[func].kind === "code" && isPresent(func));
    },
  );

  /** Whether each function's name holds the search, as text or as a regular expression. */
  matches = cached(
    () => [state.search],
    () => {
      if (!state.search) return null;
      const [text, pattern] = [state.search.toLowerCase(), patternOf(state.search)];
      const fits = (/** @type {string} */ name) => name.toLowerCase().includes(text) || pattern?.test(name) === true;
      return this.page.functions.map(({ name, kind }) => kind !== "root" && fits(name));
    },
  );

  /** The weight of the stacks that hold a match. */
  matchedWeight = cached(
    () => [this.matches(), this.weights()],
    () => {
      const matches = this.matches() ?? [];
      return tally(this.tree, this.weights(), 1, (node) => (matches[this.tree.function[node]] ? 0 : -1)).total[0];
    },
  );

  graph = cached(
    () => [this.weights(), this.base(), state.inverted, state.merged],
    () => {
      const [weights, base] = [this.weights(), this.base()?.weights ?? null];
      const options = { weights, base, inverted: state.inverted !== "", merged: this.functionIn(state.merged) };
      return new Graph(this.tree, this.page.sites.inlined, options);
    },
  );

  palette = cached(
    () => [this.grouping, this.isDark],
    () => new Palette(this.page.functions, this.wholeFunctions.total, this.grouping, this.isDark),
  );

  get grouping() {
    if (Object.hasOwn(GROUPINGS, state.colour)) return state.colour;
    return this.page.functions.some(({ library }) => library) ? "library" : "module";
  }

  get isDark() {
    return state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  }

  /** The weight of the selected samples. */
  get total() {
    return this.weights().total[0];
  }

  /** @returns {Unit} */
  get unit() {
    return this.filter().measure.counts ? "count" : this.page.unit;
  }

  /** The chosen function, or 0. */
  get chosen() {
    return this.functionIn(state.function);
  }

  /** The function that a choice names, or 0. @param {string} choice */
  functionIn(choice) {
    const [func = 0] = numbersIn(choice);
    return func < this.page.functions.length ? func : 0;
  }

  /** @param {number} weight */
  amount(weight) {
    return amount(weight, this.unit);
  }

  /** @param {number} weight */
  share(weight) {
    return percent(weight, this.total);
  }

  /** @param {Sums} nodes @param {number[] | null | undefined} trueTotals */
  #byFunction(nodes, trueTotals) {
    const sums = tally(this.tree, nodes, this.page.functions.length, (node) => this.tree.function[node]);
    trueTotals?.forEach((total, func) => (sums.total[func] = Math.max(total, sums.total[func])));
    return sums;
  }
}

/** @param {string} search */
function patternOf(search) {
  try {
    return new RegExp(search, "i");
  } catch {
    return null;
  }
}
