// A scratch folder with `emberprof` on the path, and pages in a browser that must make no request and log no error.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";

import { launch } from "./browser.js";

export const repository = resolve(import.meta.dirname, "../..");
export const folder = mkdtempSync(join(tmpdir(), "emberprof-browser-"));
export const browser = await launch();

after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

/** Runs a script that must succeed, and gives its standard output. */
export function run(script, input = "") {
  const binaries = dirname(resolve(process.env.EMBERPROF ?? join(repository, "target/debug/emberprof")));
  const env = {
    ...process.env,
    PATH: `${binaries}:${process.env.PATH}`,
    WORKLOADS: join(repository, "tests/workloads"),
  };
  return execFileSync("sh", ["-ec", script], { cwd: folder, env, input, encoding: "utf8", maxBuffer: 1 << 28 });
}

/** Builds a workload, records it into NAME.data, makes NAME.html and gives what the program printed. */
export function record(name, recorder, commandArguments = "") {
  return run(`cp "$WORKLOADS/${name}.c" .; eval "$(sed -n 's,^// build: ,,p' ${name}.c)"
              emberprof ${recorder} -q -o ${name}.data -- ./${name} ${commandArguments}
              emberprof export ${name}.data -o ${name}.html`);
}

/** The data in a page. */
export function dataOf(file) {
  const [, packed] = /type="application\/gzip">([^<]*)/.exec(readFileSync(join(folder, file), "utf8"));
  return JSON.parse(gunzipSync(Buffer.from(packed, "base64")));
}

/** Makes choices as a link would. */
export function follow(page, choices) {
  return page.evaluate(
    (hash) =>
      new Promise((done) =>
        location.hash === hash ? done() : (addEventListener("hashchange", () => done()), (location.hash = hash)),
      ),
    `#${new URLSearchParams(choices)}`,
  );
}

/** Opens a file of the folder for the length of a test. */
export async function open(test, file, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  const [name, fragment = ""] = file.split("#");
  const url = pathToFileURL(join(folder, name)).href;
  const faults = [];
  page.on("console", (message) => faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on(
    "request",
    (request) => request.url().startsWith(url) || request.url().startsWith("data:") || faults.push(request.url()),
  );
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(`${url}#${fragment}`);
  await page.waitForSelector("header, svg");
  return page;
}

/** Points at a row of the graph, a part of the way across, and gives the tooltip's lines. */
export async function point(page, row, across) {
  const { x, y, width } = await page.locator(".surface canvas").boundingBox();
  // Firefox sends no event for a move to where the pointer already is.
  await page.mouse.move(x + across * width + 1, y + 19 * row + 8);
  await page.mouse.move(x + across * width, y + 19 * row + 9);
  return (await page.locator(".tooltip").isVisible()) ? linesOf(page, ".tooltip") : [];
}

/** The page's own fragment. `page.url()` is a copy that can lag behind it. */
export function fragmentOf(page) {
  return page.evaluate(() => location.hash);
}

export async function linesOf(page, selector) {
  return (await page.innerText(selector)).split("\n").filter(Boolean);
}

export async function click(page, row, across) {
  await point(page, row, across);
  await page.mouse.down();
  await page.mouse.up();
}

/** Requires that the table has the figures that `report` gives with these arguments. */
export async function assertTableIsReport(page, reportArguments) {
  const report = JSON.parse(run(`emberprof report --json ${reportArguments}`));
  const rows = await page.$$eval(".functions tbody tr", (rows) =>
    rows.map((row) => {
      const [self, total] = [...row.cells].map((cell) => parseInt(cell.title.replaceAll(",", "")));
      return JSON.stringify([row.querySelector(".name").title, self, total]);
    }),
  );
  const expected = report.functions.map(({ name, self, total }) => JSON.stringify([name, self, total]));
  assert.ok(rows.length > 0);
  assert.deepEqual(rows.sort(), expected.sort());
  return report;
}
