// The page of small profiles whose every figure is known.

import assert from "node:assert/strict";
import { test } from "node:test";

import { isFirefox } from "./browser.js";
import { assertTableIsReport, click, fragmentOf, linesOf, open, point, run } from "./support.js";

const STACKS = `main;parse;read 30
main;parse;lex;read 10
main;parse 20
main;draw;draw;blit 25
main;draw 5
[cut: no unwind information];read 10
`;
run("cat > stacks; emberprof export stacks -o page.html", STACKS);

const nameAt = async (page, row, across) => (await point(page, row, across))[0];

test("a click zooms, and Back and a reload keep to the URL", async (t) => {
  const page = await open(t, "page.html");
  assert.deepEqual(await point(page, 2, 0.1), [
    "parse",
    "Total",
    "60 · 60.0%",
    "Self",
    "20 · 20.0%",
    "Of the box above",
    "66.7%",
  ]);
  await click(page, 2, 0.7);
  assert.equal(await nameAt(page, 2, 0.1), "draw");
  await page.reload();
  assert.equal(await nameAt(page, 4, 0.1), "blit");
  await page.goBack();
  assert.equal(await nameAt(page, 2, 0.1), "parse");
});

test("a cut stack is marked, and inversion puts the innermost functions first", async (t) => {
  const page = await open(t, "page.html");
  assert.match((await point(page, 1, 0.95)).join(), /\[cut: no unwind information\],The callers .* not known/);
  await page.click("#inverted");
  assert.deepEqual(await point(page, 1, 0.1), ["read", "Total", "50 · 50.0%"]);
  await click(page, 2, 0.1);
  assert.deepEqual([await nameAt(page, 2, 0.9), await nameAt(page, 3, 0.9)], ["parse", "main"]);
});

test("a search is literal unless a pattern is asked for, and counts each stack once", async (t) => {
  const page = await open(t, "page.html");
  const find = async (search, found) => {
    await page.fill(".search input", search);
    await page.locator("output", { hasNotText: "searching" }).waitFor();
    assert.equal(await page.innerText("output"), found);
  };
  await find("DRAW", "1 found · 30.0%");
  await find("lex||read", "0 found · 0.0%");
  await find("main", "1 found · 90.0%");
  assert.deepEqual(await linesOf(page, ".top"), ["main", "90", "90.0%"]);
  await page.click("#pattern");
  await find("^(lex|read)$", "2 found · 50.0%");
  await find("(", "not a pattern");
});

test("a pattern that would take hours leaves the page usable", async (t) => {
  run("emberprof export - -o slow.html", `${"a".repeat(60)} 1\n`);
  const page = await open(t, "slow.html#pattern=1");
  await page.fill(".search input", "(a*)*b");
  await page.click("#view-functions");
  await page.fill(".search input", "^a+$");
  await page.locator("output", { hasText: "1 found" }).waitFor();
});

test("long names are shortened to what tells them apart, and break no layout", async (t) => {
  const long = `f<${"std::pair<int, long>, ".repeat(100)}int>()`;
  const instances = ["int", "long"].map((type) => `void sort<std::vector<${type}> >(std::vector<${type}>&)`);
  const names = [long, "(anonymous namespace)::Hasher::operator()(std::string const&) const", ...instances];
  run("emberprof export - -o names.html", names.map((name, at) => `${name} ${100 - at}\n`).join(""));
  const page = await open(t, "names.html");
  const listed = await page.locator(".top .name").allTextContents();
  assert.deepEqual(listed, ["f", "Hasher::operator()", "sort‹int›", "sort‹long›"]);
  await point(page, 1, 0.1);
  const [tooltip, figures] = [
    await page.locator(".tooltip").boundingBox(),
    await page.locator(".tooltip dl").boundingBox(),
  ];
  assert.ok(figures.y + figures.height <= tooltip.y + tooltip.height);

  run("emberprof export - -o wide.html", `${"x".repeat(2000)} 1\n`);
  const wide = await open(t, "wide.html#merged=2");
  assert.match(await wide.innerText(".filters"), /Callees of xxx/);
  assert.equal(await wide.evaluate(() => document.documentElement.scrollWidth), 1280);
  const cut = await wide.evaluate(async () => (await import("viewer/names.js")).characters("a👩‍👩‍👧🇳🇴b", 3));
  assert.deepEqual(cut, ["a", "👩‍👩‍👧", "🇳🇴"]);
});

test("the table has report's figures, sorts, and leads to callers and callees", async (t) => {
  const page = await open(t, "page.html#view=functions");
  await assertTableIsReport(page, "stacks");
  const first = () => page.locator("td.name").first().innerText();
  assert.equal(await first(), "read");
  await page.click("#sort-total");
  assert.equal(await first(), "main");
  await page.click("#sort-total");
  assert.equal(await first(), "lex");
  await page.click("td[title=parse]");
  assert.deepEqual(await linesOf(page, ".callers"), ["main", "60", "100.0%"]);
  assert.deepEqual(await linesOf(page, ".callees"), ["read", "30", "50.0%", "lex", "10", "16.7%"]);
  await page.click(".callees button");
  await page.click("text=Graph callers");
  assert.deepEqual([await nameAt(page, 1, 0.1), await nameAt(page, 2, 0.1)], ["read", "parse"]);
});

test("the keyboard alone zooms, searches and changes views", async (t) => {
  const page = await open(t, "page.html");
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "Enter");
  assert.equal(await page.innerText(".function"), "draw");
  assert.match(await fragmentOf(page), /zoom=\d+-2/);
  await press("Backspace");
  assert.match(await fragmentOf(page), /zoom=\d+-1/);
  await press("/", "l", "Enter", "2", "ArrowDown");
  assert.deepEqual(await page.locator("td.name").allInnerTexts(), ["blit", "lex"]);
  assert.equal(await page.innerText(".function"), "lex");
  await press("Escape", "Escape", "Escape", "1");
  assert.equal(await fragmentOf(page), "");
});

test("it follows the system's theme, and fits a phone", async (t) => {
  const page = await open(t, "page.html", { colorScheme: "dark", viewport: { width: 360, height: 700 } });
  const isDark = () => page.evaluate(() => /\d+/.exec(getComputedStyle(document.body).backgroundColor)[0] < 100);
  // Firefox cannot be told that the system is dark, so there the light theme is the one that is followed.
  const isSystemDark = await page.evaluate(() => matchMedia("(prefers-color-scheme: dark)").matches);
  assert.ok(isSystemDark || isFirefox);
  assert.equal(await isDark(), isSystemDark);
  await page.keyboard.press("t");
  assert.equal(await isDark(), !isSystemDark);
  for (const tab of await page.locator("nav button").all()) {
    await tab.click();
    // A scroll bar may take a part of the width.
    assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= 360);
  }
});

test("a comparison shows what grew and what is gone", async (t) => {
  run("cat > before; emberprof export stacks --base before -o change.html", "main;parse 20\nmain;sleep 180\n");
  const page = await open(t, "change.html");
  assert.deepEqual((await point(page, 2, 0.1)).slice(0, 7), [
    "parse",
    "Before",
    "20",
    "After",
    "60 · 60.0%",
    "Change",
    "+40",
  ]);
  assert.deepEqual((await linesOf(page, ".top")).slice(0, 4), ["sleep", "gone −180", "read", "new +50"]);
  await page.click(".top button");
  assert.deepEqual(await linesOf(page, ".callers"), ["main", "gone −180"]);
  await page.click("#before");
  await page.click("#scaled");
  assert.deepEqual((await point(page, 2, 0.5)).slice(0, 3), ["sleep", "Before", "90"]);
});

test("names stay text in the page and in the SVG", async (t) => {
  const name = `</script><img src=x onerror=alert(1)>"'&amp`;
  const stacks = Buffer.concat([Buffer.from(`${name} 5\n\x1b[31m`), Buffer.from([0xff]), Buffer.from(" 1\n")]);
  run(
    `cat > odd; for form in html svg; do emberprof export odd --title '</title><img src=y>' -o odd.$form; done`,
    stacks,
  );
  const page = await open(t, "odd.html");
  assert.equal(await nameAt(page, 1, 0.1), name);
  await page.click("#view-functions");
  assert.deepEqual(await page.locator("td.name").allInnerTexts(), [name, "\\u{1b}[31m\ufffd"]);
  assert.equal(await page.title(), "</title><img src=y> · emberprof");
  assert.equal(await page.locator("img").count(), 0);
  const svg = await open(t, "odd.svg");
  assert.ok((await svg.locator("#frames text").allTextContents()).some((text) => text.trim() === name));
});

test("an empty profile says so, and a damaged fragment is ignored", async (t) => {
  run("echo | emberprof export - -o empty.html");
  assert.equal(await (await open(t, "empty.html")).innerText(".message"), "This profile has no samples.");
  const page = await open(t, "page.html#view=x&zoom=999-9&function=999&merged=999&range=5-1&colour=constructor");
  assert.equal(await nameAt(page, 1, 0.1), "main");
});

test("a very deep stack is folded, and unfolds", async (t) => {
  run("emberprof export - -o deep.html", `main${";f".repeat(100_000)};leaf 1\n`);
  const page = await open(t, "deep.html");
  assert.equal(await nameAt(page, 3, 0.5), "leaf");
  await click(page, 2, 0.5);
  assert.equal(await nameAt(page, 3, 0.5), "f");
});

test("a reload and Back keep unfolded frames, a deep zoom and the scroll position", async (t) => {
  run("emberprof export - -o tall.html", `${Array.from({ length: 400 }, (_, n) => `f${n}`).join(";")} 1\n`);
  const page = await open(t, "tall.html");
  const top = () => page.locator(".surface").evaluate((it) => it.scrollTop);
  await click(page, 2, 0.5);
  for (let rows = 20; rows <= 200; rows += 20) {
    await page.locator(".surface").evaluate(
      (it, top) =>
        new Promise((done) => {
          it.addEventListener("scroll", () => done(), { once: true });
          it.scrollTop = top;
        }),
      19 * rows,
    );
  }
  await click(page, 5, 0.5);
  assert.equal(await page.innerText(".function"), "f204");
  const zoomed = await top();
  const link = await open(t, `tall.html${await fragmentOf(page)}`);
  assert.equal(await link.locator(".surface").evaluate((it) => it.scrollTop), zoomed);
  assert.equal(await nameAt(link, 10, 0.5), "f204");
  await page.reload();
  assert.equal(await nameAt(page, 10, 0.5), "f204");
  await page.goBack();
  await page.waitForSelector(".top");
  assert.equal(await top(), 19 * 200);
});

test("a tree too large for a page is pruned, says so, and still has report's figures", async (t) => {
  const line = (n) => `main;a${n % 50};b${Math.floor(n / 50)}${";c;d".repeat(110)};e${n % 7} ${1 + (n % 3)}\n`;
  run("cat > large; emberprof export large -o large.html", Array.from({ length: 5000 }, (_, n) => line(n)).join(""));
  const page = await open(t, "large.html#view=functions");
  assert.match(await page.innerText(".notice"), /to keep this page small/);
  await assertTableIsReport(page, "large");
});
