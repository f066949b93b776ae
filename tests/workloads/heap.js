// churn() allocates ten times as much as leak(), and keeps nothing. What leak() makes is kept.
// Run: node heap.js [ROUNDS]     With --trace-gc-nvp, V8 prints its count of bytes at each collection.
const kept = [];

function churn() {
  for (let i = 0; i < 10; i++) globalThis.last = new Array(100).fill(i);
}

function leak() {
  kept.push(new Array(100).fill(0));
}

for (let i = 0; i < Number(process.argv[2] ?? 200000); i++) {
  churn();
  leak();
}
globalThis.gc?.();
