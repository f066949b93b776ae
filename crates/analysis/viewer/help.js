// The list of keys.

import { el } from "viewer/dom.js";
import { factList } from "viewer/tooltip.js";

export const helpDialog = el(
  "dialog",
  { ariaLabel: "Keys" },
  el("h2", {}, "Keys"),
  factList([
    ["1 to 5", "Choose a view"],
    ["/", "Search; the .* button takes a regular expression"],
    ["Arrows", "Move in the graph or the table"],
    ["Enter", "Zoom to a box, and choose its function"],
    ["Backspace", "Zoom out one level"],
    ["Escape", "Undo the search, zoom, function or range"],
    ["i", "Invert the flame graph"],
    ["n", "Show or hide native frames"],
    ["u", "Unfold all runs of frames"],
    ["+ and −", "Narrow or widen the range of time"],
    ["[ and ]", "Move the range of time"],
    ["Shift+click", "Choose several threads, processes or labels"],
    ["t", "Light or dark"],
  ]),
  el("form", { method: "dialog" }, el("button", {}, "Close")),
);
