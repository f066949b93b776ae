// The one tooltip, which follows the pointer or the keyboard. A screen reader speaks it.

import { clamp, el, fill } from "viewer/dom.js";

/** @import { Child } from "viewer/dom.js" */

export const tooltip = el("div", { className: "tooltip", role: "status", hidden: true });

/** Shows the tooltip beside a point of the window. @param {number} x @param {number} y @param {Child[]} content */
export function showTooltip(x, y, content) {
  fill(tooltip, ...content);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const top = y + 18 + height < innerHeight ? y + 18 : y - 12 - height;
  tooltip.style.translate = `${clamp(x + 12, 4, innerWidth - width - 4)}px ${Math.max(4, top)}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}

/** A list of names and their values. @param {([string, string] | false | null)[]} facts */
export function factList(facts) {
  return el("dl", {}, ...facts.flatMap((fact) => (fact ? [el("dt", {}, fact[0]), el("dd", {}, fact[1])] : [])));
}
