// The source lines and the machine code of the chosen function, with their weights.

import { el, fill, withBar } from "viewer/dom.js";
import { forEachSample } from "viewer/filter.js";
import { cached } from "viewer/model.js";
import { briefName } from "viewer/names.js";
import { rememberScroll } from "viewer/scroll.js";
import { tally } from "viewer/weights.js";

/** @import { Model } from "viewer/model.js" */
/** @import { Func, Instruction } from "viewer/page.js" */

/** Lines shown on each side of one that has weight. */
const CONTEXT_LINES = 8;
/** Instructions of other functions shown on each side of an inlined one's. */
const CONTEXT_INSTRUCTIONS = 3;

/** @param {Model} model */
export function sourceView(model) {
  const element = el("div", "source");
  const render = cached(
    () => [model.weights(), model.chosen],
    () => {
      const { own } = model.functions();
      const func = model.chosen || own.reduce((best, weight, it) => (weight > own[best] ? it : best), 0);
      const panes = [sourcePane(model, func), assemblyPane(model, func)];
      fill(element, ...panes);
      for (const pane of panes) {
        pane.scrollTop = hottestOffset(pane) - pane.clientHeight / 3;
        rememberScroll(pane.className, pane);
      }
    },
  );
  // Pointing at a line lights up its instructions, and the reverse.
  element.onpointerover = ({ target }) => {
    const place = target instanceof Element ? target.closest("tr")?.dataset.place : undefined;
    for (const row of element.querySelectorAll("tr"))
      row.classList.toggle("related", !!place && row.dataset.place === place);
  };
  return { element, render };
}

/** @param {Model} model @param {number} func */
function sourcePane(model, func) {
  const { page, tree } = model;
  const { sites } = page;
  const { own, total } = tally(tree, model.weights(), sites.line.length, tree.site, tree.nodesOf(func));
  const weighted = [...total.keys()].filter((site) => total[site] > 0).sort((a, b) => total[b] - total[a]);
  const pane = el("section", { className: "lines", tabIndex: 0 });
  const weightCell = weightCells(model, total[weighted[0]]);

  for (const file of new Set(weighted.map((site) => sites.file[site]))) {
    const byLine = new Map(
      weighted.filter((site) => sites.file[site] === file).map((site) => [sites.line[site], site]),
    );
    const { lines = [], problem = null } = page.sources?.[file] ?? {};
    const shown = new Set(byLine.keys());
    for (const line of byLine.keys()) {
      for (
        let near = Math.max(1, line - CONTEXT_LINES);
        line > 0 && near <= Math.min(lines.length, line + CONTEXT_LINES);
        near++
      )
        shown.add(near);
    }
    const rows = [...shown]
      .sort((a, b) => a - b)
      .map((line) => {
        const site = byLine.get(line) ?? 0;
        const text = line > 0 ? lines[line - 1] : "(line not known)";
        const row = el(
          "tr",
          {},
          weightCell(own[site]),
          weightCell(total[site]),
          el("td", "position", line > 0 && String(line)),
          el("td", "code", text),
        );
        row.dataset.place = `${file}:${line}`;
        row.classList.toggle("after-gap", lines.length > 0 && line > 1 && !shown.has(line - 1));
        row.classList.toggle("hottest", site === weighted[0]);
        return row;
      });
    const absence = page.sources
      ? problem
      : "Source text is left out, since pages get shared. Export with --source to include it.";
    pane.append(
      codeHeading(page.functions[func], page.files[file] || "file not known"),
      el("p", {}, file > 0 && absence),
      codeTable(["Self", "Total", "Line", ""], rows),
    );
  }
  if (weighted.length === 0) pane.append(el("p", "message", "This function has no samples in the selection."));
  return pane;
}

/** @param {Model} model @param {number} func */
function assemblyPane(model, func) {
  const { page } = model;
  const placeIn = (/** @type {Instruction} */ { places }) => places.find(([it]) => it === func);
  /** @type {Map<number, number>} */
  const weights = new Map();
  forEachSample(page, model.filter(), ({ instruction }, at, weight) => {
    if (instruction[at] > 0) weights.set(instruction[at], (weights.get(instruction[at]) ?? 0) + weight);
  });
  const weightOf = (/** @type {Instruction} */ { number }) => weights.get(number) ?? 0;
  const listings = page.listings.filter(({ instructions }) => instructions.some(placeIn));
  const heaviest = listings
    .flatMap(({ instructions }) => instructions.filter(placeIn))
    .reduce((most, it) => Math.max(most, weightOf(it)), 0);
  const weightCell = weightCells(model, heaviest);
  const pane = el("section", { className: "assembly", tabIndex: 0, hidden: page.listings.length === 0 });

  for (const { function: host, kind, instructions } of listings) {
    const isOwn = instructions.map(placeIn).map(Boolean);
    const isShown = isOwn.map((_, at) =>
      isOwn.slice(Math.max(0, at - CONTEXT_INSTRUCTIONS), at + CONTEXT_INSTRUCTIONS + 1).includes(true),
    );
    const rows = instructions.flatMap((instruction, at) => {
      if (!isShown[at]) return [];
      const [[innermost = func] = [], [, file, line] = []] = [instruction.places[0], placeIn(instruction)];
      const origin = [line && `line ${line}`, innermost !== func && briefName(page.functions[innermost])]
        .filter(Boolean)
        .join(" · ");
      const row = el(
        "tr",
        isOwn[at] ? "" : "foreign",
        weightCell(weightOf(instruction)),
        el("td", "position", instruction.address),
        el("td", "code", instruction.text),
        el("td", "origin", origin),
      );
      if (line) row.dataset.place = `${file}:${line}`;
      row.classList.toggle("after-gap", at > 0 && !isShown[at - 1]);
      row.classList.toggle("hottest", isOwn[at] && weightOf(instruction) === heaviest);
      return row;
    });
    pane.append(codeHeading(page.functions[host], kind), codeTable(["Self", "Address", "Instruction", ""], rows));
  }
  if (listings.length === 0)
    pane.append(
      el(
        "p",
        "message",
        "The page has the machine code of the hottest functions only. For this one, run emberprof annotate --function NAME.",
      ),
    );
  return pane;
}

/** Makes cells whose bars are full at `heaviest`. @param {Model} model @param {number} heaviest */
function weightCells(model, heaviest) {
  return (/** @type {number} */ weight) =>
    withBar(
      el(
        "td",
        { className: "number", title: weight > 0 ? model.amount(weight) : "" },
        weight > 0 && model.share(weight),
      ),
      weight / heaviest,
    );
}

/** @param {Func} func @param {string} where */
function codeHeading(func, where) {
  return el("h2", { title: `${func.name}\n${where}` }, briefName(func), el("small", {}, where));
}

/** @param {string[]} titles @param {HTMLElement[]} rows */
function codeTable(titles, rows) {
  const body = el("tbody");
  for (const row of rows) body.append(row);
  return el("table", {}, el("thead", {}, el("tr", {}, ...titles.map((title) => el("th", {}, title)))), body);
}

/** @param {HTMLElement} pane */
function hottestOffset(pane) {
  return (pane.querySelector(".hottest")?.getBoundingClientRect().top ?? 0) - pane.getBoundingClientRect().top;
}
