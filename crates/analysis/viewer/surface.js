// A canvas of labelled cells in rows, with scrolling, a tooltip and a keyboard cursor. The flame graph and the
// chart are each one.

import { blankCanvas, clamp, el, themed } from "viewer/dom.js";
import { characters, nameForms } from "viewer/names.js";
import { firstWhere } from "viewer/page.js";
import { rememberScroll } from "viewer/scroll.js";
import { hideTooltip, showTooltip } from "viewer/tooltip.js";

/** @import { Child } from "viewer/dom.js" */
/** @import { Model } from "viewer/model.js" */
/** @import { Palette } from "viewer/palette.js" */

/**
 * @typedef {object} Cell
 * @property {number} x
 * @property {number} width
 * @property {number} function
 * @property {boolean} [inlined]
 * @property {boolean} [chosen] Whether it is outlined. By default, those of the chosen function are.
 * @property {string} [caption] For a cell that is not one function's, and has function 0.
 */

/**
 * @template {Cell} T
 * @typedef {object} Content
 * @property {(width: number, mostRows: number) => T[][]} layOut Each row is in order of `x`.
 * @property {(cell: T, palette: Palette) => string} colour
 * @property {(cell: T) => Child[]} describe
 * @property {(cell: T) => void} activate
 */

/** @template T @typedef {{row: number, cell: T}} Cursor */

const ROW_HEIGHT = 19;
const MIN_LABELLED_WIDTH = 24;
const ROWS_ABOVE_REVEALED = 10;

/** @template {Cell} T */
export class Surface {
  canvas = el("canvas");
  /** Outlines the cursor's cell, so that moving it paints nothing. */
  #outline = el("div", { className: "outline", hidden: true });
  #sheet = el("div", {}, this.canvas, this.#outline);
  #drawnAt = "";
  /** @type {T[][]} */
  #rows = [];
  /** The cell under the pointer or the keyboard. @type {Cursor<T> | null} */
  #cursor = null;

  /** @param {Model} model @param {string} label @param {Content<T>} content */
  constructor(model, label, content) {
    this.model = model;
    this.content = content;
    const ariaLabel = `${label}. Move with the arrow keys, and press Enter to zoom.`;
    this.element = el("div", { className: "surface", tabIndex: 0, role: "application", ariaLabel }, this.#sheet);
    this.element.onscroll = () => this.#followViewport();
    this.element.onkeydown = (event) => this.#press(event);
    this.element.onblur = this.canvas.onpointerleave = () => this.#point(null);
    this.canvas.onpointermove = (event) => this.#point(this.#under(event), event);
    this.canvas.onclick = (event) => this.#activate(this.#under(event)?.cell);
    rememberScroll("view", this.element, (top) => this.#scrollTo(top));
    new ResizeObserver(() => this.#followViewport()).observe(this.element);
  }

  /** Lays out a screen more than shows, so that there is always more to scroll to if the stacks go on. */
  render() {
    this.#layOut(this.element.scrollTop);
    const cursor = this.#cursor;
    this.#setCursor(cursor && this.#at(cursor.row, cursor.cell.x + cursor.cell.width / 2));
    this.#drawnAt = this.#viewport;
    this.#paint();
  }

  /** @param {number} top */
  #layOut(top) {
    const { clientWidth, clientHeight } = this.element;
    this.#rows = this.content.layOut(clientWidth, Math.ceil((top + 2 * clientHeight) / ROW_HEIGHT));
    this.#sheet.style.height = `${Math.max(this.#rows.length * ROW_HEIGHT, clientHeight)}px`;
  }

  /** @param {number} top */
  #scrollTo(top) {
    if (top > this.element.scrollTop) this.#layOut(top);
    this.element.scrollTop = top;
    this.#followViewport();
  }

  get #viewport() {
    return [this.element.clientWidth, this.element.clientHeight, this.element.scrollTop].join();
  }

  #followViewport() {
    if (this.element.clientWidth > 0 && this.#viewport !== this.#drawnAt) this.render();
  }

  /** @param {Cursor<T> | null} cursor */
  #setCursor(cursor) {
    this.#cursor = cursor;
    this.#outline.hidden = !cursor;
    this.canvas.style.cursor = cursor ? "pointer" : "";
    if (!cursor) return;
    const [left, top, width] = [cursor.cell.x, cursor.row * ROW_HEIGHT, cursor.cell.width].map((it) => `${it}px`);
    Object.assign(this.#outline.style, { left, top, width, height: `${ROW_HEIGHT}px` });
  }

  /**
   * Scrolls to the cell that `isWanted`, and leaves the keyboard's cursor on it.
   * @param {(cell: T) => boolean} isWanted
   * @param {number} mostRows How far down it can be.
   */
  reveal(isWanted, mostRows) {
    const find = () => this.#rows.findIndex((cells) => cells.some(isWanted));
    if (find() < 0 && mostRows > this.#rows.length) this.#layOut(mostRows * ROW_HEIGHT);
    const row = find();
    const cell = this.#rows[row]?.find(isWanted);
    this.#setCursor(cell ? { row, cell } : null);
    this.#scrollTo(Math.max(0, row - ROWS_ABOVE_REVEALED) * ROW_HEIGHT);
  }

  #paint() {
    const { clientWidth, clientHeight, scrollTop } = this.element;
    const context = blankCanvas(this.canvas, clientWidth, clientHeight);
    const [text, faint, muted, font] = ["text", "faint", "muted", "font"].map(themed);
    const hatching = { cut: stripes(context, themed("cut")), omitted: stripes(context, themed("line")) };
    const { page, chosen } = this.model;
    const [matches, palette] = [this.model.matches(), this.model.palette()];
    context.translate(0, -scrollTop);
    [context.textBaseline, context.strokeStyle] = ["middle", text];

    // Setting a colour costs more than filling a cell, so the cells are filled one colour at a time.
    /** @type {Map<string | CanvasPattern, number[]>} */
    const fills = new Map();
    /** @type {{cell: T, y: number, isFaint: boolean}[]} */
    const marked = [];
    const first = Math.floor(scrollTop / ROW_HEIGHT);
    this.#rows.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 1).forEach((cells, offset) => {
      const y = (first + offset) * ROW_HEIGHT;
      for (const cell of cells) {
        const { kind } = page.functions[cell.function];
        const isFaint = kind === "root" || (matches !== null && !matches[cell.function]);
        const fill = isFaint ? faint : kind === "code" ? this.content.colour(cell, palette) : hatching[kind];
        if (!fills.has(fill)) fills.set(fill, []);
        fills.get(fill)?.push(cell.x, y, cell.width > 2.5 ? cell.width - 1 : cell.width);
        if (cell.width > 4) marked.push({ cell, y, isFaint });
      }
    });
    for (const [fill, rectangles] of fills) {
      context.fillStyle = fill;
      for (let at = 0; at < rectangles.length; at += 3) {
        context.fillRect(rectangles[at], rectangles[at + 1], rectangles[at + 2], ROW_HEIGHT - 1);
      }
    }
    for (const { cell, y, isFaint } of marked) {
      if (cell.chosen ?? (chosen > 0 && cell.function === chosen))
        context.strokeRect(cell.x + 0.5, y + 0.5, cell.width - 2, ROW_HEIGHT - 2);
      if (cell.width < MIN_LABELLED_WIDTH) continue;
      [context.font, context.fillStyle] = [`${cell.inlined ? "italic " : ""}12px ${font}`, isFaint ? muted : text];
      const forms = cell.caption === undefined ? nameForms(page.functions[cell.function]) : [cell.caption];
      context.fillText(fitted(context, forms, cell.width - 8), cell.x + 4, y + ROW_HEIGHT / 2, cell.width - 7);
    }
  }

  /** @param {number} row @param {number} x */
  #at(row, x) {
    const cells = this.#rows[row] ?? [];
    const cell = cells[firstWhere(cells.length, (at) => cells[at].x + cells[at].width > x)];
    return cell && cell.x <= x ? { row, cell } : null;
  }

  /** @param {MouseEvent} event */
  #under({ offsetX, offsetY }) {
    return this.#at(Math.floor((offsetY + this.element.scrollTop) / ROW_HEIGHT), offsetX);
  }

  /** @param {Cursor<T> | null} cursor @param {{clientX: number, clientY: number}} [point] */
  #point(cursor, point) {
    this.#setCursor(cursor);
    if (cursor && point) showTooltip(point.clientX, point.clientY, this.content.describe(cursor.cell));
    else hideTooltip();
  }

  /** @param {T | undefined} cell */
  #activate(cell) {
    hideTooltip();
    if (cell) this.content.activate(cell);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.key === "Enter") return this.#activate(this.#cursor?.cell);
    if (!event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    const next = this.#neighbour(event.key);
    if (!next) return;
    const { scrollTop, clientHeight } = this.element;
    const y = next.row * ROW_HEIGHT;
    this.element.scrollTop = clamp(scrollTop, y + 2 * ROW_HEIGHT - clientHeight, y - ROW_HEIGHT);
    const { left, top } = this.element.getBoundingClientRect();
    this.#point(next, { clientX: left + next.cell.x, clientY: top + y + 4 - this.element.scrollTop });
  }

  /** Up and down lead to the widest cell that touches the cursor's. @param {string} key */
  #neighbour(key) {
    if (!this.#cursor) return this.#at(0, 0);
    const { row, cell } = this.#cursor;
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const beside = this.#rows[row][this.#rows[row].indexOf(cell) + (key === "ArrowLeft" ? -1 : 1)];
      return beside && { row, cell: beside };
    }
    const nextRow = row + (key === "ArrowUp" ? -1 : 1);
    const touches = (/** @type {T} */ it) => it.x + it.width > cell.x + 0.1 && it.x < cell.x + cell.width - 0.1;
    const [widest] = (this.#rows[nextRow] ?? []).filter(touches).sort((a, b) => b.width - a.width);
    return widest && { row: nextRow, cell: widest };
  }
}

/** The first form that fits, or the start of the last. @param {CanvasRenderingContext2D} context @param {string[]} forms @param {number} width */
function fitted(context, forms, width) {
  const whole = forms.find((form) => form.length * 4 < width && context.measureText(form).width <= width);
  if (whole !== undefined) return whole;
  const start = characters(forms[forms.length - 1].slice(0, Math.ceil(width)), Math.ceil(width / 4));
  const fitting = Math.floor((start.length * width) / context.measureText(`${start.join("")}…`).width);
  return `${start.slice(0, fitting).join("")}…`;
}

/** @param {CanvasRenderingContext2D} context @param {string} colour */
function stripes(context, colour) {
  const tile = el("canvas", { width: 8, height: 8 });
  const pen = /** @type {CanvasRenderingContext2D} */ (tile.getContext("2d"));
  [pen.strokeStyle, pen.lineWidth] = [colour, 2.5];
  pen.stroke(new Path2D("M-2 2L2 -2M0 8L8 0M6 10L10 6"));
  return context.createPattern(tile, "repeat") ?? colour;
}
