// The page of real recordings of each kind, and their exports in speedscope.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import {
  assertTableIsReport,
  browser,
  click,
  folder,
  fragmentOf,
  linesOf,
  open,
  point,
  repository,
  run,
} from "./support.js";

/** Builds a workload, records it into NAME.data and makes NAME.html. */
function record(name, recorder, commandArguments) {
  run(`cp "$WORKLOADS/${name}.c" .; eval "$(sed -n 's,^// build: ,,p' ${name}.c)"
       emberprof ${recorder} -q -o ${name}.data -- ./${name} ${commandArguments}
       emberprof export ${name}.data -o ${name}.html`);
}

record("shares", "record", "3 0 20");

test("a dragged range filters the table as --time does", async (t) => {
  const page = await open(t, "shares.html#view=functions");
  const whole = await assertTableIsReport(page, "shares.data");
  const text = run("emberprof report shares.data").replace(/ +/g, " ");
  assert.ok(text.includes(await page.innerText("header li")));
  const [self, share] = (await linesOf(page, ".top button")).slice(1);
  assert.ok(text.includes(`${self} ${share}`), `${self} ${share} is not in ${text}`);
  const { x, y, width } = await page.locator(".lane canvas").boundingBox();
  await page.mouse.move(x + 0.5 * width, y + 5);
  await page.mouse.down();
  await page.mouse.move(x + width + 5, y + 5);
  await page.mouse.up();
  const [start] = /(?<=range=)\d+/.exec(await fragmentOf(page));
  // The page's times are rounded down to ticks, so the range holds the samples from the first tick within it.
  const tick = await page.evaluate(async () => {
    const packed = Uint8Array.from(atob(document.getElementById("profile").textContent), (it) => it.charCodeAt(0));
    return (await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json()).tick;
  });
  const part = await assertTableIsReport(page, `shares.data --time ${Math.ceil(start / tick) * tick}ns..`);
  assert.ok(part.total < whole.total);
});

test("machine code is always there, and source text only with --source", async (t) => {
  const plain = await open(t, "shares.html#view=source");
  assert.match(await plain.innerText(".assembly"), /shallow[^]*imul/);
  assert.match(await plain.innerText(".assembly .hottest"), /\d%/);
  assert.match(await plain.innerText(".lines"), /Export with --source/);
  assert.doesNotMatch(await plain.innerText(".lines"), /units \* 2000000/);
  run("emberprof export shares.data --source -o source.html");
  const page = await open(t, "source.html#view=source");
  assert.match(await page.innerText(".lines .hottest"), /\d%\s+(9\s+for \(long i|10\s+x = )/);
});

test("inlined frames are marked", async (t) => {
  const page = await open(t, "shares.html#inverted=1");
  assert.deepEqual((await point(page, 1, 0.1)).slice(0, 2), ["mix", "shares · inlined"]);
});

test("blocked time and one thread can be looked at alone", async (t) => {
  record("sleepers", "record --wall", "1 200");
  const page = await open(t, "sleepers.html#view=functions");
  const whole = await assertTableIsReport(page, "sleepers.data");
  await page.selectOption("#measure", "blocked");
  await assertTableIsReport(page, "sleepers.data --state blocked");
  await page.selectOption("#measure", "");
  const lane = page.locator(".lane button", { hasText: "sleepers" }).first();
  await lane.click();
  const one = await assertTableIsReport(page, `sleepers.data --thread ${/\((\d+)\)/.exec(await lane.innerText())[1]}`);
  assert.ok(one.total < whole.total);
});

test("a trace has its calls in the table and the chart, and a range has just its own", async (t) => {
  record("phases", "trace", "");
  const page = await open(t, "phases.html#view=functions");
  await assertTableIsReport(page, "phases.data");
  assert.equal(await page.locator("tr", { hasText: "late" }).locator("td").nth(2).innerText(), "2");
  await page.click("#view-chart");
  // The time before `main` and after it depends on the machine, so zoom to `main` first.
  for (let across = 0.99; across > 0 && !(await fragmentOf(page)).includes("range="); across -= 0.02) {
    if ((await point(page, 1, across))[0] === "main") await click(page, 1, across);
  }
  const names = [];
  for (let across = 0.05; across < 0.95; across += 0.03) names.push((await point(page, 2, across))[0]);
  assert.deepEqual([...new Set(names.filter(Boolean))], ["early", "late"]);

  await click(page, 2, 0.05 + 0.03 * names.lastIndexOf("late"));
  await page.click("#view-functions");
  const shown = await page.locator("td.name").allInnerTexts();
  assert.ok(shown.includes("late") && !shown.includes("early"), shown);
});

test("an allocation profile has live memory, and report's figures for --live and --peak", async (t) => {
  record("hoard", "record --alloc", "");
  const page = await open(t, "hoard.html#view=functions");
  assert.match(await page.innerText(".lane"), /Live memory\s+4\d\.\d MB/);
  for (const [measure, flag] of [
    ["", ""],
    ["live", "--live"],
    ["peak", "--peak"],
  ]) {
    await page.selectOption("#measure", measure);
    await assertTableIsReport(page, `hoard.data ${flag}`);
  }
});

test("speedscope opens pprof, folded text and Chrome's format", async () => {
  const page = await browser.newPage();
  for (const file of ["out.pprof", "out.folded", "out.json"]) {
    run(`emberprof export shares.data -o ${file}`);
    await page.goto(pathToFileURL(join(repository, "node_modules/speedscope/dist/release/index.html")).href);
    await page.setInputFiles("#file", join(folder, file));
    await page.click("text=Sandwich");
    assert.match(await page.locator("tr", { hasText: "shallow" }).innerText(), /\((9\d|>99|100)%\)/, file);
  }
  await page.close();
});
