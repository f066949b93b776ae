// The flame graph.

import { describeChange, isNoise } from "viewer/changes.js";
import { el } from "viewer/dom.js";
import { percent } from "viewer/format.js";
import { cached } from "viewer/model.js";
import { briefName } from "viewer/names.js";
import { flameRows } from "viewer/rows.js";
import { choose, numbersIn, state } from "viewer/state.js";
import { Surface } from "viewer/surface.js";
import { factList } from "viewer/tooltip.js";

/** @import { Box } from "viewer/boxes.js" */
/** @import { Model } from "viewer/model.js" */
/** @import { FlameCell } from "viewer/rows.js" */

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

  const opened = cached(
    () => [model.graph(), state.opened],
    () => {
      const runs = state.opened.split(",").filter(Boolean).map(numbersIn);
      const boxesOf = (/** @type {number[]} */ [origin, depth, length]) =>
        model
          .graph()
          .pathTo(origin, depth)
          .slice(depth + 1 - length);
      return new Set(runs.flatMap(boxesOf));
    },
  );

  /** @type {Surface<FlameCell>} */
  const surface = new Surface(model, "Flame graph", {
    layOut(width, mostRows) {
      const matches = model.matches();
      const unfolded = opened();
      const mayFold = (/** @type {Box} */ box) =>
        !state.unfolded && !unfolded.has(box) && !matches?.[box.function] && functions[box.function].kind === "code";
      const sizedBy = state.before && model.base() ? "base" : "weight";
      return flameRows(model.graph(), { path: zoomPath(), sizedBy, mayFold, width, mostRows });
    },
    colour: ({ box }, palette) =>
      model.isComparison
        ? palette.change(isNoise(model, changeOf(box)) ? box.weight : box.base, box.weight)
        : palette.fill(box.function, box.inlined),
    describe: ({ box, folded }) => (folded ? describeRun(folded) : describeBox(box)),
    activate({ box, folded }) {
      if (!folded) return choose({ zoom: zoomOf(box), function: box.depth > 0 ? String(box.function) : "" });
      choose({ opened: [state.opened, `${zoomOf(box)}-${folded.length}`].filter(Boolean).join(",") });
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
        isChange && ["Change", describeChange(model, changeOf(box))],
        !isChange && !state.inverted && box.depth > 0 && ["Self", `${model.amount(own)} · ${model.share(own)}`],
        box.parent !== null && box.depth > 1 && ["Of the box above", percent(box.weight, box.parent.weight)],
      ]),
    ];
  }

  /** @param {Box[]} run */
  function describeRun(run) {
    const names = run.slice(0, MAX_FOLDED_NAMES).map((box) => el("div", {}, briefName(functions[box.function])));
    return [...names, run.length > names.length && el("div", {}, "⋯"), el("p", {}, "Click to unfold these frames.")];
  }

  const revealZoom = cached(
    () => [zoomPath()],
    () => surface.reveal(({ box }) => box.depth > 0 && box === zoomPath().at(-1), zoomPath().length),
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
function changeOf({ base, weight, variance }) {
  return { before: base, after: weight, variance };
}

/** @param {Box} box */
function zoomOf({ origin, depth }) {
  return depth > 0 ? `${origin}-${depth}` : "";
}
