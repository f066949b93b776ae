// Each part of V8 that runs JavaScript, under a function of its own; the last is a worker. Run: node tiers.mjs
// mix, on line 8, is inlined into sum, whose loop is on line 13. It divides so that samples land in it: in a loop of
// a few cycles, some processors take nearly every interrupt at the loop's own branch.
import { Worker, isMainThread } from 'node:worker_threads';

class Mixer {
  mix(acc, i) {
    return Math.imul(((acc ^ (acc >>> 7)) % (i + 3)) ^ acc, 31) ^ Math.imul(i, acc | 1);
  }

  sum(count) {
    let acc = 1;
    for (let i = 0; i < count; i++) acc = this.mix(acc, i);
    return acc;
  }
}

function compute() {
  const mixer = new Mixer();
  for (let round = 0; round < 1000; round++) globalThis.sink = mixer.sum(30000);
}

function allocate() {
  const kept = new Array(100000).fill(null);
  for (let round = 0; round < 20; round++) kept.forEach((_, i) => (kept[i] = { text: [round, i] }));
}

function match() {
  const text = 'ab'.repeat(2000);
  for (let round = 0; round < 20; round++) globalThis.sink = /[ab]+[cd]/.test(text);
}

function work() {
  compute();
}

if (isMainThread) {
  compute();
  allocate();
  match();
  new Worker(new URL(import.meta.url));
} else {
  work();
}
