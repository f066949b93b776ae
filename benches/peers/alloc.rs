//! Allocation, beside heaptrack.

use crate::figure::{beside, bytes, seconds};
use crate::harness::Bench;

const RECORD: &str = "emberprof record -q --alloc --";
const HEAPTRACK: &str = "heaptrack -o heaptrack.out";

pub fn run(bench: &Bench) {
    bench.workload("allocs.c");
    let measure = "20 million allocations and little else";
    let [ours, alone] = bench.timed(9, [&format!("{RECORD} ./allocs"), "./allocs"]);
    let [heaptrack] = bench.timed(2, [&format!("{HEAPTRACK} ./allocs")]);
    beside(measure, seconds(ours), "alone", seconds(alone));
    beside(measure, seconds(ours), "heaptrack", seconds(heaptrack));
    beside("its file", bytes(bench.size("emberprof.data")), "heaptrack", bytes(bench.size("heaptrack.out.*")));

    bench.copy("tests/workloads/big.rs");
    let rustc = "rustc -O -C codegen-units=1 big.rs";
    let [ours, alone] = bench.timed(3, [&format!("{RECORD} {rustc}"), rustc]);
    beside("rustc's allocations", seconds(ours), "alone", seconds(alone));
}
