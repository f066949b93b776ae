//! Allocation, beside heaptrack.

use crate::harness::Figure::{Bytes, Seconds};
use crate::harness::{Bench, beside};

const RECORD: &str = "emberprof record -q --alloc --";
const HEAPTRACK: &str = "heaptrack -o heaptrack.out";

pub fn run(bench: &Bench) {
    bench.workload("allocs.c");
    let measure = "20 million allocations and little else";
    let [ours, alone] = bench.fastest(9, [&format!("{RECORD} ./allocs"), "./allocs"]);
    let [heaptrack] = bench.fastest(2, [&format!("{HEAPTRACK} ./allocs")]);
    beside(measure, Seconds(ours), "alone", Seconds(alone), "2.5×, goal 1.5×");
    beside(measure, Seconds(ours), "heaptrack", Seconds(heaptrack), "");
    beside("its file", Bytes(bench.size("emberprof.data")), "heaptrack", Bytes(bench.size("heaptrack.out.*")), "");

    bench.copy("tests/workloads/big.rs");
    let rustc = "rustc -O -C codegen-units=1 big.rs";
    let [ours, alone] = bench.fastest(3, [&format!("{RECORD} {rustc}"), rustc]);
    beside("rustc's allocations", Seconds(ours), "alone", Seconds(alone), "");
}
