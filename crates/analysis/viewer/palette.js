// Colours. The heaviest libraries, languages or modules get a hue each, and functions a shade of it.

import { clamp } from "viewer/dom.js";
import { moduleOf } from "viewer/names.js";

/** @import { Func } from "viewer/page.js" */

const HUES = [58, 245, 150, 310, 195, 100, 5, 278];
const SHADES = [0, 0.5, -0.25, 0.25, -0.5];
const [GREW_HUE, SHRANK_HUE] = [28, 245];

/** @type {Record<string, string>} */
const LANGUAGE_NAMES = { cpp: "C++", javascript: "JavaScript", ocaml: "OCaml", sml: "Standard ML", unknown: "" };

/** @type {Record<string, (func: Func) => string>} */
export const GROUPINGS = {
  library: ({ library }) => library,
  language: ({ language }) => LANGUAGE_NAMES[language] ?? language[0].toUpperCase() + language.slice(1),
  module: (func) => moduleOf(func) || func.library,
};

export class Palette {
  /**
   * @param {Func[]} functions
   * @param {Float64Array} weights The total of each function, so that groups rank by their area in a flame graph.
   * @param {string} grouping
   * @param {boolean} isDark
   */
  constructor(functions, weights, grouping, isDark) {
    this.isDark = isDark;
    const names = functions.map((func) => (func.kind === "code" ? GROUPINGS[grouping](func) : ""));
    /** @type {Map<string, number>} */
    const sums = new Map();
    names.forEach((name, func) => name && sums.set(name, (sums.get(name) ?? 0) + weights[func]));
    /** The groups that have a hue. All others share the next number, and grey. */
    this.groups = [...sums]
      .sort((a, b) => b[1] - a[1])
      .slice(0, HUES.length)
      .map(([name]) => name);
    this.groupOf = names.map((name) => (this.groups.includes(name) ? this.groups.indexOf(name) : this.groups.length));
    this.fills = [...this.groups, ""].map((_, group) =>
      [1, 0.5].map((strength) => SHADES.map((shade) => this.#colour(group, shade, strength))),
    );
  }

  /** The colour of a function's boxes, which is paler where it was inlined. @param {number} func */
  fill(func, isInlined = false) {
    return this.fills[this.groupOf[func]][Number(isInlined)][func % SHADES.length];
  }

  /** A stronger colour, for marks that have no text on them. @param {number} group */
  mark(group) {
    const [chroma, hue] = this.#hue(group);
    return `oklch(${this.isDark ? 0.66 : 0.74} ${0.13 * chroma} ${hue})`;
  }

  /** Red for what grew, and blue for what shrank. @param {number} before @param {number} after */
  change(before, after) {
    const change = clamp((after - before) / Math.max(before, after, 1), -1, 1);
    const strength = Math.round(16 * Math.abs(change) ** 0.75) / 16;
    const lightness = this.isDark ? 0.36 + 0.16 * strength : 0.92 - 0.18 * strength;
    return `oklch(${lightness} ${0.15 * strength} ${change > 0 ? GREW_HUE : SHRANK_HUE})`;
  }

  /** @param {number} group @param {number} shade @param {number} strength */
  #colour(group, shade, strength) {
    const [chroma, hue] = this.#hue(group);
    const lightness = this.isDark ? 0.3 + 0.17 * strength : 0.98 - 0.15 * strength;
    return `oklch(${lightness + 0.04 * shade * strength} ${0.1 * chroma * strength} ${hue + 16 * shade})`;
  }

  /** With no groups at all, everything gets the first hue. @param {number} group */
  #hue(group) {
    return group < this.groups.length || group === 0 ? [1, HUES[group]] : [0.12, 250];
  }
}
