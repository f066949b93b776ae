// The page against the JSON of `report` and `diff`, over seeded choices, and against a program's own clock.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { dataOf, folder, follow, linesOf, open, point, record, run } from "./support.js";

const ROUNDS = 12;

/** A generator of whole numbers below a bound. */
function seeded(seed) {
  return (bound) => (seed = (seed * 48271) % 2147483647) % bound;
}

const json = (command) => JSON.parse(run(`emberprof ${command} --json 2>/dev/null`));
const sorted = (rows) => rows.map((row) => JSON.stringify(row)).sort();

/** Each row of the table as its name, and the exact figure and the classes of each cell by its column. */
function tableOf(page) {
  return page.evaluate(() => {
    const keys = [...document.querySelectorAll(".functions th button")].map((it) => it.id.replace("sort-", ""));
    return [...document.querySelectorAll(".functions tbody tr")].map((row) => {
      const figure = (cell) => parseInt((cell.title || cell.textContent).replaceAll(",", ""));
      const figures = Object.fromEntries([...row.cells].map((cell, at) => [keys[at], figure(cell)]));
      const noise = [...row.cells].flatMap((cell, at) => (cell.matches(".noise") ? keys[at] : []));
      return { ...figures, name: row.querySelector(".name").title, noise };
    });
  });
}

/** Random choices for the page, and the flags that mean the same. */
function selectionOf(data, random, measures) {
  const [measure, flag] = measures[random(measures.length)];
  const choices = { view: "functions", measure };
  const flags = [flag];
  if (random(2) && data.tracks.length > 1) {
    const tracks = [0, 1].map(() => data.tracks[random(data.tracks.length)]);
    choices.threads = tracks.map(({ thread }) => thread).join();
    flags.push(...tracks.map(({ name }) => `--thread ${/\((\d+)\)$/.exec(name)[1]}`));
  }
  if (random(3) && data.end > 0) {
    const step = data.trace ? 1 : data.tick;
    const start = step * Math.floor((data.end * random(700)) / 1000 / step);
    const end = start + step * Math.ceil((data.end * (1 + random(400))) / 1000 / step);
    choices.range = `${start}-${end}`;
    flags.push(`--time ${start}ns..${end}ns`);
  }
  const labels = data.keys.flatMap(({ values }, key) =>
    Array.from({ length: random(3) }, () => [key, random(values.length)]),
  );
  choices.labels = labels.map((label) => label.join("-")).join();
  flags.push(...labels.map(([key, value]) => `--label '${data.keys[key].name}=${data.keys[key].values[value]}'`));
  return { choices, flags: flags.join(" ") };
}

async function assertAgreement(t, file, measures, columns = {}) {
  run(`emberprof export ${file} -o ${file}.html`);
  const data = dataOf(`${file}.html`);
  const page = await open(t, `${file}.html`);
  const random = seeded(7);
  const pairs = Object.entries({ name: "name", self: "self", total: "total", ...columns });
  let compared = 0;
  for (let round = 0; round < ROUNDS; round++) {
    const { choices, flags } = selectionOf(data, random, measures);
    await follow(page, choices);
    const report = json(`report ${file} ${flags}`);
    const expected = report.functions.map((row) => pairs.map(([, field]) => row[field] ?? null));
    const shown = (await tableOf(page)).map((row) => pairs.map(([column]) => row[column]));
    assert.deepEqual(sorted(shown), sorted(expected), flags);
    compared += expected.length;

    if (choices.threads || choices.measure === "peak" || data.tracks.length < 2) continue;
    const threads = json(`report ${file} ${flags} --by thread`).functions;
    for (const [title, share] of await page.$$eval(".lanes button", (all) =>
      all.map((it) => [it.title, it.lastChild.textContent]),
    )) {
      const weight = threads.find(({ name }) => title.startsWith(`${name}:`))?.self ?? 0;
      assert.ok(
        Math.abs(parseFloat(share.replace("<", "")) - (100 * weight) / (report.total || 1)) <= 0.11,
        `${flags}: ${title} ${share}`,
      );
    }
  }
  assert.ok(compared > ROUNDS);
}

test("real time by thread, range, state and label is report's", async (t) => {
  record("sleepers", "record --wall", "2 100");
  await assertAgreement(t, "sleepers.data", [
    ["", ""],
    ["running", "--state running"],
    ["blocked", "--state blocked"],
  ]);
});

test("allocations, live and at the peak, are report's", async (t) => {
  record("churn_threads", "record --alloc");
  const measures = [
    ["", ""],
    ["live", "--live"],
    ["peak", "--peak"],
  ];
  await assertAgreement(t, "churn_threads.data", measures, { count: "allocations" });
});

test("a trace's time, calls and durations are report's", async (t) => {
  record("churn_threads", "trace");
  await assertAgreement(t, "churn_threads.data", [["", ""]], {
    count: "calls",
    least: "least",
    mean: "mean",
    greatest: "greatest",
  });
});

/** Writes a pprof file of CPU time. A sample is its frames from the outermost, each `library!name`, its weight and its labels. */
function writePprof(file, samples) {
  const varint = (number) => (number < 128 ? [number] : [(number % 128) + 128, ...varint(Math.floor(number / 128))]);
  const message = (...fields) =>
    fields.flatMap(([tag, it]) =>
      Array.isArray(it) ? [8 * tag + 2, ...varint(it.length), ...it] : [8 * tag, ...varint(it)],
    );
  const numbering = (list) => (item) => (list.includes(item) ? list.indexOf(item) : list.push(item) - 1);
  const [strings, frames, libraries] = [[""], [""], [""]];
  const [text, frame, library] = [strings, frames, libraries].map(numbering);
  const encode = ({ stack, count, labels = {} }) =>
    message(
      ...stack.toReversed().map((it) => [1, frame(it)]),
      [2, count],
      [2, count * 1e6],
      ...Object.entries(labels).map(([key, value]) => [3, message([1, text(key)], [2, text(value)])]),
    );
  const fields = [
    [1, message([1, text("samples")], [2, text("count")])],
    [1, message([1, text("cpu")], [2, text("nanoseconds")])],
    ...samples.map((sample) => [2, encode(sample)]),
    ...frames.slice(1).flatMap((it) => [
      [4, message([1, frame(it)], [2, library(it.split("!")[0])], [4, message([1, frame(it)])])],
      [5, message([1, frame(it)], [2, text(it.split("!")[1])])],
    ]),
    ...libraries.slice(1).map((it) => [3, message([1, library(it)], [5, text(it)])]),
  ];
  const table = strings.map((it) => [6, [...Buffer.from(it)]]);
  writeFileSync(join(folder, file), Buffer.from(message(...fields, ...table)));
}

/** Stacks of a few functions, with much recursion. Two libraries have a `process`. */
function randomSamples(random, program, functions) {
  const frames = [...functions.map((name) => `${program}!${name}`), "one!process", "two!process"];
  return Array.from({ length: 300 }, () => ({
    stack: [`${program}!main`, ...Array.from({ length: random(9) }, () => frames[random(1 + random(frames.length))])],
    count: 1 + random(20),
    labels: { task: `task ${random(3)}`, ...(random(2) && { colour: `colour ${random(2)}` }) },
  }));
}

test("labels of any key filter and group as in report", async (t) => {
  writePprof("labelled", randomSamples(seeded(1), "app", ["a", "b", "c"]));
  await assertAgreement(t, "labelled", [["", ""]]);
  const page = await open(t, "labelled.html#view=functions");
  await page.selectOption("#lanes", { label: "By task" });
  const { functions, total } = json("report labelled --by task");
  const expected = functions.flatMap(({ name, self }) => [name, `${((100 * self) / total).toFixed(1)}%`]);
  assert.deepEqual(await linesOf(page, ".lanes"), expected);
  await page.click(".lanes button");
  assert.equal((await tableOf(page)).find(({ name }) => name === "main").total, functions[0].self);
});

test("callers and callees of recursive functions are report's, in the panel and in the graph", async (t) => {
  const random = seeded(2);
  const stacks = Array.from({ length: 60 }, () => [
    "main",
    ...Array.from({ length: random(10) }, () => "abcd"[random(1 + random(4))]),
  ]);
  run(
    "cat > cycles; emberprof export cycles -o cycles.html",
    stacks.map((stack) => `${stack.join(";")} ${1 + random(9)}\n`).join(""),
  );
  const page = await open(t, "cycles.html");
  for (const name of "abcd") {
    const func = dataOf("cycles.html").functions.findIndex((it) => it.name === name);
    await follow(page, { function: func, merged: func, inverted: 1 });
    const linesUnder = (shape) =>
      json(`report cycles ${shape} --focus '^${name}$' --min-percent 0`).tree.filter(({ depth }) => depth === 1);
    const figures = (lines) => lines.map((it) => [it.name, String(it.total)]);
    for (const [list, shape] of [
      [".callers", "--callers"],
      [".callees", "--tree"],
    ]) {
      const shown = await page.$$eval(`${list} button`, (all) =>
        all.map((it) => [it.children[1].textContent, it.children[2].textContent]),
      );
      assert.deepEqual(sorted(shown), sorted(figures(linesUnder(shape))), `${name} ${shape}`);
    }
    const [caller, , weight] = await point(page, 2, 0.002);
    assert.ok(sorted(figures(linesUnder("--callers"))).includes(JSON.stringify([caller, weight.split(" ")[0]])));
  }
});

test("a comparison has the rows of diff, and its verdicts on noise", async (t) => {
  const random = seeded(3);
  const verdicts = new Set();
  for (let round = 0; round < 3; round++) {
    writePprof("before", randomSamples(random, "app-1", ["a", "b", "gone"]));
    writePprof("after", randomSamples(random, "app-2", ["a", "b", "new"]).slice(0, 300 - 25 * round));
    run("emberprof export after --base before -o change.html");
    const page = await open(t, "change.html");
    for (const [scaled, flag] of [
      ["", ""],
      ["1", "--normalize"],
    ]) {
      await follow(page, { view: "functions", scaled });
      const table = await tableOf(page);
      for (const [column, more] of [
        ["change", ""],
        ["total", "--total"],
      ]) {
        const diff = json(`diff before after ${flag} ${more}`);
        // The page scales the earlier profile, and `diff` the later one.
        const scale = scaled ? diff.after / diff.before : 1;
        const expected = diff.functions.map((it) => [it.name, Math.round(it.after - it.before * scale) || 0, it.noise]);
        const shown = table.map((row) => [row.name, row[column] || 0, row.noise.includes(column)]);
        assert.deepEqual(sorted(shown), sorted(expected), `${flag} ${more}`);
        diff.functions.forEach(({ noise }) => verdicts.add(noise));
      }
    }
  }
  assert.equal(verdicts.size, 2);
});

test("sleeps are drawn where the program's own clock has them, and a range inside one holds it", async (t) => {
  const printed = record("timed_naps", "record --wall");
  const origin = json("info timed_naps.data").clock_origin;
  const naps = printed
    .trim()
    .split("\n")
    .map((line) => line.split(" ").map((time) => time - origin));
  const { end } = dataOf("timed_naps.html");
  let page = await open(t, "timed_naps.html#view=chart");
  const random = seeded(4);
  const under = async (time, start = 0) => {
    const names = [];
    for (let row = 3; row < 7; row++) names.push((await point(page, row, (time - start) / (end - start)))[0]);
    return names;
  };
  const within = ([from, to]) => Math.round(from + ((to - from) * (200 + random(600))) / 1000);
  const isWaitAt = (time) =>
    page
      .locator(".lane canvas")
      .first()
      .evaluate((canvas, across) => {
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(canvas, -Math.round(across * canvas.width), 2 - canvas.height);
        const colour = copy.getImageData(0, 0, 1, 1).data;
        return colour[3] > 0 && Math.min(...colour.slice(0, 3)) > 170;
      }, time / end);
  for (const nap of naps) {
    const time = within(nap);
    assert.ok((await under(time)).includes("napping"), `at ${time} of ${nap}`);
    assert.ok(await isWaitAt(time));
    assert.ok(!(await under(nap[0] - 50e6)).includes("napping"), `before ${nap}`);
    assert.ok(!(await under(nap[1] + 50e6)).includes("napping"), `after ${nap}`);
  }
  await follow(page, { view: "chart", measure: "running" });
  assert.ok(!(await under(within(naps[0]))).includes("napping"));
  for (const nap of naps) {
    const [from, to] = [within(nap), within(nap)].sort((a, b) => a - b);
    await follow(page, { view: "functions", range: `${from}-${to}` });
    const { total } = (await tableOf(page)).find(({ name }) => name === "napping");
    assert.ok(Math.abs(total - (to - from)) < 1e5, `${total} in ${from}-${to}`);
  }

  const start = within(naps[1]);
  run(`emberprof export timed_naps.data --time ${start}ns.. -o late.html`);
  page = await open(t, "late.html#view=chart");
  assert.ok((await under(start + 0.01 * (end - start), start)).includes("napping"));
  assert.ok((await under(within(naps[2]), start)).includes("napping"));
});
