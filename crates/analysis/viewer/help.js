// The list of keys.

import { el } from "./dom.js";
import { factList } from "./tooltip.js";

export const helpDialog = el(
  "dialog",
  { ariaLabel: "Keys" },
  el("h2", {}, "Keys"),
  factList([
    ["1 to 5", "Choose a view"],
    ["/", "Search, by text or regular expression"],
    ["Arrows", "Move in the graph or the table"],
    ["Enter", "Zoom to a box, and choose its function"],
    ["Backspace", "Zoom out one level"],
    ["Escape", "Undo the search, zoom, function or range"],
    ["i", "Invert the flame graph"],
    ["u", "Unfold all runs of frames"],
    ["+ and −", "Narrow or widen the range of time"],
    ["[ and ]", "Move the range of time"],
    ["Shift+click", "Choose several threads"],
    ["t", "Light or dark"],
  ]),
  el("form", { method: "dialog" }, el("button", {}, "Close")),
);
