// For the benchmark: prints how many seconds a page takes to draw, and the slowest of some zooms to answer.
// usage: node speed.js PAGE

import { pathToFileURL } from "node:url";

import { launch } from "./browser.js";

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1440, height: 860 } });
await page.addInitScript(() => {
  // A task that is queued in a frame's callback runs once that frame is painted.
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
  new MutationObserver(() => document.querySelector(".surface") && (window.drawn ??= painted())).observe(document, {
    childList: true,
    subtree: true,
  });
  addEventListener("click", (event) => (window.answered = painted().then((now) => now - event.timeStamp)), true);
});
await page.goto(pathToFileURL(process.argv[2]).href);
await page.waitForSelector(".surface");
const draw = await page.evaluate(() => window.drawn);

const zooms = [];
for (const view of ["#view-", "#view-chart"]) {
  await page.click(view);
  const { x, y, width } = await page.locator(".surface canvas").boundingBox();
  for (let row = 2; row < 10; row++) {
    const before = await page.evaluate(() => location.hash);
    await page.mouse.click(x + 0.1 * width, y + 19 * row + 9);
    const took = await page.evaluate(() => window.answered);
    if ((await page.evaluate(() => location.hash)) !== before) zooms.push(took);
  }
}
await browser.close();
if (zooms.length === 0) throw new Error("no click zoomed");
console.log(JSON.stringify({ draw: draw / 1000, zoom: Math.max(...zooms) / 1000 }));
