// The flame graph.

import { el } from "./dom.js";
import { percent, signed } from "./format.js";
import { cached } from "./model.js";
import { briefName } from "./names.js";
import { flameRows } from "./rows.js";
import { choose, numbersIn, state } from "./state.js";
import { Surface } from "./surface.js";
import { factList } from "./tooltip.js";

/** @import { Box } from "./boxes.js" */
/** @import { Model } from "./model.js" */
/** @import { FlameCell } from "./rows.js" */

const EXPLANATIONS = {
  cut: "The callers of these stacks are not known.",
  omitted: "These frames were dropped to keep the page small.",
};

const MAX_FOLDED_NAMES = 12;

/** @param {Model} model */
export function flameView(model) {
  const { functions } = model.page;
  const zoomPath = cached(
    () => [model.graph(), state.zoom],
    () => model.graph().pathTo(...numbersIn(state.zoom)),
  );

  /** @type {Surface<FlameCell>} */
  const surface = new Surface(model, "Flame graph", {
    layOut(width, mostRows) {
      const matches = model.matches();
      const mayFold = (/** @type {Box} */ box) =>
        !state.unfolded && !matches?.[box.function] && functions[box.function].kind === "code";
      const sizedBy = state.before && model.base() ? "base" : "weight";
      return flameRows(model.graph(), { path: zoomPath(), sizedBy, mayFold, width, mostRows });
    },
    colour: ({ box }, palette) =>
      model.page.base ? palette.change(box.base, box.weight) : palette.fill(box.function, box.inlined),
    describe: ({ box, folded }) => (folded ? describeRun(folded) : describeBox(box)),
    activate({ box, folded }) {
      if (!folded) return choose({ zoom: zoomOf(box), function: box.depth > 0 ? String(box.function) : "" });
      for (const hidden of folded) hidden.unfolded = true;
      surface.render();
    },
  });

  /** @param {Box} box */
  function describeBox(box) {
    const { name, library, kind } = functions[box.function];
    const own = model
      .graph()
      .children(box)
      .reduce((rest, child) => rest - child.weight, box.weight);
    const isChange = model.base() !== null;
    return [
      el("b", {}, name),
      el(
        "p",
        {},
        kind === "cut" || kind === "omitted"
          ? EXPLANATIONS[kind]
          : [library, box.inlined && "inlined"].filter(Boolean).join(" · "),
      ),
      factList([
        isChange && ["Before", model.amount(box.base)],
        [isChange ? "After" : "Total", `${model.amount(box.weight)} · ${model.share(box.weight)}`],
        isChange && ["Change", signed(box.weight - box.base, model.page.unit)],
        !isChange && !state.inverted && box.depth > 0 && ["Self", `${model.amount(own)} · ${model.share(own)}`],
        box.parent !== null && box.depth > 1 && ["Of the box above", percent(box.weight, box.parent.weight)],
      ]),
    ];
  }

  /** @param {Box[]} run */
  function describeRun(run) {
    const names = run.slice(0, MAX_FOLDED_NAMES).map((box) => el("div", {}, briefName(functions[box.function].name)));
    return [...names, run.length > names.length && el("div", {}, "⋯"), el("p", {}, "Click to unfold these frames.")];
  }

  const revealZoom = cached(
    () => [zoomPath()],
    () => surface.reveal(({ box }) => box.depth > 0 && box === zoomPath().at(-1)),
  );

  return {
    element: surface.element,
    render() {
      surface.render();
      revealZoom();
    },
    zoomOut() {
      const parent = zoomPath().at(-2);
      if (parent) choose({ zoom: zoomOf(parent) });
    },
  };
}

/** @param {Box} box */
function zoomOf({ origin, depth }) {
  return depth > 0 ? `${origin}-${depth}` : "";
}
