// Makes elements. Text only ever becomes a text node, so no name in a profile can become markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties Or just the class.
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  fill(element, ...children);
  return element;
}

/**
 * Replaces an element's children. If that takes the keyboard's place away, the new child with the same id gets it.
 * @param {HTMLElement} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  element.replaceChildren(...children.flatMap((child) => child || []));
  if (focused && focused !== document.activeElement) {
    const heir = document.getElementById(focused.id) ?? element.querySelector("button");
    heir?.focus({ preventScroll: true });
  }
}

/** @param {string} colour */
export function swatch(colour) {
  const element = el("i", "swatch");
  element.style.background = colour;
  return element;
}

/**
 * Shades the left part of an element.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {number} share From 0 to 1.
 */
export function withBar(element, share) {
  element.classList.add("bar");
  element.style.setProperty("--share", `${100 * (share || 0)}%`);
  return element;
}

/**
 * Clears a canvas and gives it a size in CSS pixels, at the screen's own resolution.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function blankCanvas(canvas, width, height) {
  [canvas.width, canvas.height] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  canvas.style.height = `${height}px`;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** The value of one of the variables in `theme.css`. @param {string} name */
export function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** @param {number} value @param {number} least @param {number} most */
export function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}
