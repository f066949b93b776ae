// How far the parts of the page are scrolled, as text for the URL: `view.380_panel.44`.

/** @type {WeakMap<Element, (top: number) => void>} */
const scrollers = new WeakMap();

/**
 * @param {string} name No other part that is in sight at the same time has it.
 * @param {HTMLElement} element
 * @param {(top: number) => void} scrollTo For a part that only grows as it is scrolled.
 */
export function rememberScroll(name, element, scrollTo = (top) => (element.scrollTop = top)) {
  element.dataset.scroll = name;
  scrollers.set(element, scrollTo);
}

function partsInSight() {
  return /** @type {HTMLElement[]} */ ([...document.querySelectorAll("[data-scroll]")]);
}

export function scrollPositions() {
  const scrolled = partsInSight().filter((part) => part.scrollTop >= 1);
  return scrolled.map((part) => `${part.dataset.scroll}.${Math.round(part.scrollTop)}`).join("_");
}

/** Without any positions, each part stays where its content has put it. @param {string} positions */
export function restoreScrolls(positions) {
  const tops = new Map([...positions.matchAll(/([a-z]+)\.(\d{1,7})/g)].map(([, name, top]) => [name, Number(top)]));
  for (const part of tops.size > 0 ? partsInSight() : [])
    scrollers.get(part)?.(tops.get(part.dataset.scroll ?? "") ?? 0);
}
