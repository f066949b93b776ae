// The page of real recordings of each kind, and their exports in speedscope.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { isFirefox } from "./browser.js";
import {
  assertTableIsReport,
  browser,
  click,
  dataOf,
  folder,
  fragmentOf,
  linesOf,
  open,
  point,
  record,
  repository,
  run,
} from "./support.js";

record("shares", "record", "3 0 20");

test("a dragged range filters the table as --time does", async (t) => {
  const page = await open(t, "shares.html#view=functions");
  const whole = await assertTableIsReport(page, "shares.data");
  const text = run("emberprof report shares.data").replace(/ +/g, " ");
  assert.ok(text.includes(await page.innerText("header li")));
  const [self, share] = (await linesOf(page, ".top button")).slice(1);
  assert.ok(text.includes(`${self} ${share}`), `${self} ${share} is not in ${text}`);
  const { x, y, width } = await page.locator(".lane canvas").first().boundingBox();
  await page.mouse.move(x + 0.5 * width, y + 5);
  await page.mouse.down();
  await page.mouse.move(x + width + 5, y + 5);
  await page.mouse.up();
  const [start] = /(?<=range=)\d+/.exec(await fragmentOf(page));
  // A range is counted in whole ticks.
  const { tick } = dataOf("shares.html");
  const part = await assertTableIsReport(page, `shares.data --time ${Math.floor(start / tick) * tick}ns..`);
  assert.ok(part.total < whole.total);

  const chosen = await fragmentOf(page);
  await page.mouse.click(x + 0.2 * width, y + 5);
  assert.equal(await fragmentOf(page), chosen);
  await page.mouse.move(x + 0.5 * width, y + 5);
  await page.mouse.down();
  await page.mouse.move(x + 0.25 * width, y + 5);
  await page.mouse.up();
  const [before, after] = [chosen, await fragmentOf(page)].map((it) => /range=(\d+)-(\d+)/.exec(it).slice(1));
  assert.ok(Math.abs(after[0] / before[0] - 0.5) < 0.02 && after[1] === before[1], `${before} became ${after}`);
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
  const lane = page.locator(".lanes button", { hasText: "sleepers" }).first();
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

test("a function leads to its slowest call, which has its values only if they were asked for", async (t) => {
  record("values", "trace -a", "plain");
  run("emberprof export values.data --values -o with-values.html");
  assert.doesNotMatch(JSON.stringify(dataOf("values.html").trace), /two\\\\nlines/);
  assert.match(JSON.stringify(dataOf("with-values.html").trace), /two\\\\nlines/);
  const page = await open(t, "with-values.html#view=functions");
  await page.click("tr:has(td[title=fib]) .greatest button");
  assert.match(await page.innerText(".inspector dl"), /Arguments\s+4\s+Result\s+3/);
  const callees = async () => (await linesOf(page, ".callees")).filter((line) => line.startsWith("fib"));
  assert.deepEqual(await callees(), ["fib(3) = 2", "fib(2) = 1"]);
  await page.click(".callees button");
  assert.deepEqual(await callees(), ["fib(2) = 1", "fib(1) = 1"]);
  const shared = await open(t, `values.html${await fragmentOf(page)}`);
  assert.match(await shared.innerText(".inspector"), /Export with --values/);
});

test("the page opens with the findings of explain, and a click chooses one's function", async (t) => {
  const page = await open(t, "shares.html");
  const [first] = JSON.parse(run("emberprof explain --json shares.data")).findings;
  assert.equal((await linesOf(page, ".findings"))[0], first.text.replaceAll("`", ""));
  await page.locator(".findings button").first().click();
  assert.equal(await page.innerText(".inspector .function"), first.function);
});

test("a long list of threads is searched, scrolls to the chosen one, and is one stop for Tab", async (t) => {
  record("sleepers", "record --wall", "60 100");
  const { tracks } = dataOf("sleepers.html");
  const { thread, name } = tracks.at(-1);
  const page = await open(t, `sleepers.html#threads=${thread}`);
  const chosen = page.locator('.lanes [aria-pressed="true"]');
  const [list, lane] = [await page.locator(".lanes").boundingBox(), await chosen.boundingBox()];
  assert.ok(lane.y >= list.y && lane.y < list.y + list.height);
  await chosen.focus();
  await page.keyboard.press("Home");
  assert.ok((await page.innerText(":focus")).includes(tracks[0].name));
  await page.keyboard.press("Tab");
  assert.equal(await page.innerText(":focus"), "Flame graph");
  const grip = await page.locator(".grip").boundingBox();
  await page.mouse.move(grip.x + 50, grip.y + 3);
  await page.mouse.down();
  await page.mouse.move(grip.x + 50, grip.y + 103);
  await page.mouse.up();
  assert.ok((await page.locator(".lanes").boundingBox()).height > list.height + 90);
  await page.fill("#named", name);
  assert.deepEqual(await page.locator(".lanes .name").allTextContents(), [name]);
});

test("Python opens without native frames, and Java's packaged source is found", async (t) => {
  writeFileSync(join(folder, "app.py"), "def work():\n    return sorted(str(i) for i in range(900000))\nwork()\n");
  run("emberprof record -q -o app.data /usr/bin/python3 app.py; emberprof export app.data -o app.html");
  const page = await open(t, "app.html#view=functions");
  await assertTableIsReport(page, "app.data --no-native");
  await page.click("#native");
  await assertTableIsReport(page, "app.data");

  const spin = "long x = 1; for (int i = 0; i < 300000000; i++) x = x * 31 + (x >> 7);";
  run(
    "mkdir -p src/main/java/org/demo; cat > src/main/java/org/demo/Spin.java",
    `package org.demo;\nclass Spin { public static void main(String[] a) {\n${spin}\nSystem.out.println(x); } }\n`,
  );
  run(`javac -d classes src/main/java/org/demo/Spin.java; emberprof record -q -o spin.data java -cp classes org.demo.Spin
       emberprof export spin.data --source -o spin.html
       mv src moved; emberprof export spin.data --source --source-dir moved/main/java -o moved.html`);
  for (const file of ["spin.html", "moved.html"]) assert.ok(JSON.stringify(dataOf(file).sources).includes(spin), file);
});

test("an allocation profile has live memory, and report's figures for --live and --peak", async (t) => {
  record("hoard", "record --alloc", "");
  const page = await open(t, "hoard.html#view=functions");
  assert.match(await page.innerText(".lane"), /Live memory\s+4\d\.\d MB/);
  assert.match(await page.locator(".lane canvas").first().getAttribute("aria-label"), /^peak at \d/);
  for (const [measure, flag] of [
    ["", ""],
    ["live", "--live"],
    ["peak", "--peak"],
  ]) {
    await page.selectOption("#measure", measure);
    await assertTableIsReport(page, `hoard.data ${flag}`);
  }
});

const skip = isFirefox && "speedscope, which is not our page, does not start from a file there";
test("speedscope opens pprof, folded text and Chrome's format", { skip }, async () => {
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
