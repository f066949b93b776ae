// What follows from the page's data and the reader's choices. Each result is kept until a choice behind it changes.

import { Graph } from "viewer/boxes.js";
import { addCalls } from "viewer/calls.js";
import { chosenLabels, chosenTracks, countName, keptKinds, measuresOf } from "viewer/filter.js";
import { amount, percent } from "viewer/format.js";
import { liveLevels, peakOf } from "viewer/heap.js";
import { GROUPINGS, Palette } from "viewer/palette.js";
import { search } from "viewer/search.js";
import { numbersIn, state } from "viewer/state.js";
import { Tree } from "viewer/tree.js";
import { addSamples, blankSums, tally, weightThrough, withTotals } from "viewer/weights.js";

/** @import { Call } from "viewer/calls.js" */
/** @import { Filter } from "viewer/filter.js" */
/** @import { Page, Track, Unit } from "viewer/page.js" */
/** @import { Range } from "viewer/range.js" */
/** @import { Sums } from "viewer/weights.js" */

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
    /** The earlier of two profiles has no samples in the page, so a comparison is always of the whole. */
    this.isComparison = page.variants[0].sides !== null;
    this.hasTimes = page.end > 0 && !this.isComparison;
    /** The calls of each thread. */
    this.lanes = new Map(page.trace?.lanes.map((lane) => [lane.thread, lane]));
    /** The page has every call that took at least this long. */
    this.shortestCall = Infinity;
    for (const { duration } of this.lanes.values()) {
      this.shortestCall = duration.reduce((a, b) => Math.min(a, b), this.shortestCall);
    }
    /** @type {Filter} */
    this.everything = {
      tracks: page.tracks,
      range: null,
      measure: this.measures[0],
      kinds: page.kinds.map(() => true),
      liveAt: null,
    };
    this.#room = blankSums(this.tree, countName(page) !== "");
  }

  /** The selected stretch of time. @type {() => Range | null} */
  range = cached(
    () => [state.range],
    () => {
      const [start, end] = numbersIn(state.range);
      return this.hasTimes && start < end ? [start, end] : null;
    },
  );

  /** @type {() => Filter} */
  filter = cached(
    () => [state.threads, state.processes, state.labels, this.range(), state.measure],
    () => {
      const isNarrowed = state.threads || state.processes || state.labels || this.range() || state.measure;
      return this.isComparison || !isNarrowed
        ? this.everything
        : this.filterOf(chosenTracks(this.page), chosenLabels(this.page));
    },
  );

  /** The chosen range and measure, of some tracks and labels. @param {Track[]} tracks @param {number[][]} labels @returns {Filter} */
  filterOf(tracks, labels) {
    const { page } = this;
    const measure = this.measures.find(({ key }) => key === state.measure) ?? this.measures[0];
    const chosen = this.range();
    const step = page.trace?.complete ? 1 : page.tick;
    /** @type {Range | null} */
    const range = chosen && [Math.floor(chosen[0] / step) * step, Math.ceil(chosen[1] / step) * step];
    const last = (range?.[1] ?? (page.end || Number.MAX_VALUE)) - 1;
    const peak = measure.key === "peak" ? peakOf(liveLevels(this, tracks, range)).time : null;
    return {
      tracks,
      range,
      measure,
      kinds: keptKinds(page, measure, labels),
      liveAt: measure.key === "live" ? last : peak,
    };
  }

  /** All samples by node. @type {() => Sums} */
  whole = cached(
    () => [this.variant],
    () => this.#weigh(this.everything, blankSums(this.tree, countName(this.page) !== "")),
  );

  /** @type {() => Sums} */
  #wholeFunctions = cached(
    () => [this.whole()],
    () => this.#byFunction(this.whole(), this.page.variants[this.variant].totals),
  );

  /** The selected samples by node. @type {() => Sums} */
  weights = cached(
    () => [this.filter(), this.variant],
    () => (this.filter() === this.everything ? this.whole() : this.#weigh(this.filter(), this.#room)),
  );

  /** @type {() => Sums} */
  functions = cached(
    () => [this.weights()],
    () => (this.weights() === this.whole() ? this.#wholeFunctions() : this.#byFunction(this.weights(), null)),
  );

  /** The earlier profile of a comparison and the variances of the changes, by node and by function. */
  base = cached(
    () => [state.scaled, this.variant],
    () => {
      const { sides } = this.page.variants[this.variant];
      if (!sides) return null;
      const [before, after] = sides;
      const earlierTotal = before.weights.reduce((a, b) => a + b, 0);
      const scale = state.scaled && earlierTotal > 0 && this.total > 0 ? this.total / earlierTotal : 1;
      const weights = blankSums(this.tree, false);
      const variances = blankSums(this.tree, false);
      before.weights.forEach((weight, at) => (weights.own[before.first + at] = weight * scale));
      before.variances.forEach((variance, at) => (variances.own[before.first + at] = variance * scale * scale));
      variances.own.set(after.variances, after.first);
      return {
        weights: withTotals(this.tree, weights),
        functions: this.#byFunction(
          weights,
          before.totals?.map((total) => total * scale),
        ),
        variances: withTotals(this.tree, variances),
        functionVariances: this.#byFunction(variances, null),
      };
    },
  );

  /** The numbers of the functions that have any weight or calls. */
  present = cached(
    () => [this.functions()],
    () => {
      const { total, count } = this.functions();
      const base = this.base()?.functions;
      const isPresent = (/** @type {number} */ func) => total[func] + count[func] + (base?.total[func] ?? 0) > 0;
      return [...total.keys()].filter((func) => this.page.functions[func].kind === "code" && isPresent(func));
    },
  );

  /** Whether each function's name holds the search. */
  matches() {
    return search.matches;
  }

  /** The weight of the stacks that hold a match. */
  matchedWeight = cached(
    () => [this.matches(), this.weights()],
    () => weightThrough(this.tree, this.weights(), this.matches() ?? []),
  );

  graph = cached(
    () => [this.weights(), this.base(), state.inverted, state.merged],
    () =>
      new Graph(this.tree, this.page.sites.inlined, {
        weights: this.weights(),
        base: this.base()?.weights ?? null,
        variances: this.base()?.variances ?? null,
        inverted: state.inverted !== "",
        merged: this.functionIn(state.merged),
      }),
  );

  palette = cached(
    () => [this.grouping, this.isDark, this.variant],
    () => new Palette(this.page.functions, this.#wholeFunctions().total, this.grouping, this.isDark),
  );

  /** Whether libraries tell the functions apart. All of a Java program's own have one. */
  #hasLibraries = cached(
    () => [this.variant],
    () => {
      const { total } = this.#wholeFunctions();
      const libraries = new Set(
        this.page.functions.filter((it, func) => it.library && total[func] > 0).map((it) => it.library),
      );
      return libraries.size > 1;
    },
  );

  /** 0 with native frames, and 1 without. */
  get variant() {
    return Number(this.page.variants.length > 1 && (state.native ? state.native === "0" : this.page.managed));
  }

  get grouping() {
    if (Object.hasOwn(GROUPINGS, state.colour)) return state.colour;
    return this.#hasLibraries() ? "library" : "module";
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

  /** The chosen call of the chosen function. @returns {Call | null} */
  get call() {
    const [thread, at] = numbersIn(state.call);
    const lane = this.lanes.get(thread);
    return lane && lane.function[at] === this.chosen ? { lane, at } : null;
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

  /** @param {Filter} filter @param {Sums} room */
  #weigh(filter, room) {
    room.own.fill(0);
    room.count.fill(0);
    if (filter.range && this.page.trace?.complete) addCalls(this, filter, room);
    else addSamples(this.page, filter, this.variant, room);
    return withTotals(this.tree, room);
  }

  /** @param {Sums} nodes @param {number[] | null | undefined} trueTotals */
  #byFunction(nodes, trueTotals) {
    const sums = tally(this.tree, nodes, this.page.functions.length, this.tree.function);
    trueTotals?.forEach((total, func) => (sums.total[func] = Math.max(total, sums.total[func])));
    return sums;
  }
}
