//! Reading perf's and uftrace's own recordings, beside those tools.

use crate::figure::{alone, beside, bytes, seconds};
use crate::harness::{Bench, PERF};

pub fn run(bench: &Bench) {
    bench.copy("tests/workloads/big.rs");
    bench.run(&format!("{PERF} --call-graph dwarf rustc -O -C codegen-units=1 big.rs"));
    let [ours, perf] = bench.timed(3, ["emberprof report perf.data", "perf report --stdio --no-inline"]);
    beside("rustc: `report` on perf.data, with inlines", seconds(ours), "perf `--no-inline`", seconds(perf));
    bench.run("emberprof import -q perf.data");
    beside("rustc: after `import`", bytes(bench.size("emberprof.data")), "perf.data", bytes(bench.size("perf.data")));

    bench.workload("calls.c");
    bench.run("uftrace record -P . ./calls");
    let [ours, uftrace] = bench.timed(3, ["emberprof report uftrace.data", "uftrace report"]);
    beside("11.4 million calls: `report` on uftrace.data", seconds(ours), "uftrace", seconds(uftrace));

    bench.run("emberprof trace -q -- ./calls 38");
    for (what, command) in [("`replay`", "replay"), ("Chrome export", "export --format chrome --all")] {
        let heap = bytes(bench.peak_heap(&format!("emberprof {command}")));
        alone(&format!("126 million calls: heap of {what}"), heap);
    }
}
