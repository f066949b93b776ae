// An axis of time.

import { blankCanvas, themed } from "viewer/dom.js";
import { moment } from "viewer/format.js";

/** @import { Range } from "viewer/range.js" */

const AXIS_HEIGHT = 18;

/** @param {HTMLCanvasElement} canvas @param {number} width @param {Range} range */
export function drawAxis(canvas, width, [start, end]) {
  const context = blankCanvas(canvas, width, AXIS_HEIGHT);
  const least = Math.max(1, ((end - start) * 100) / width);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  [context.font, context.fillStyle] = [`11px ${themed("font")}`, themed("muted")];
  for (let time = Math.ceil(start / step) * step; time < end; time += step) {
    const x = Math.round(((time - start) / (end - start)) * width);
    context.fillRect(x, 6, 1, AXIS_HEIGHT);
    const label = moment(time, step);
    if (x + 4 + context.measureText(label).width < width) context.fillText(label, x + 4, 14);
  }
}
