//! Reading perf's and uftrace's own recordings, beside those tools.

use crate::harness::Figure::{Bytes, Seconds};
use crate::harness::{Bench, PERF, alone, beside};

pub fn run(bench: &Bench) {
    bench.copy("tests/workloads/big.rs");
    bench.run(&format!("{PERF} --call-graph dwarf rustc -O -C codegen-units=1 big.rs"));
    let [ours, perf] = bench.fastest(3, ["emberprof report perf.data", "perf report --stdio --no-inline"]);
    beside(
        "rustc: `report` on perf.data, with inlines",
        Seconds(ours),
        "perf `--no-inline`",
        Seconds(perf),
        "at most 1×",
    );
    bench.run("emberprof import -q perf.data");
    beside(
        "rustc: after `import`",
        Bytes(bench.size("emberprof.data")),
        "perf.data",
        Bytes(bench.size("perf.data")),
        "",
    );

    bench.workload("calls.c");
    bench.run("uftrace record -P . ./calls");
    let [ours, uftrace] = bench.fastest(3, ["emberprof report uftrace.data", "uftrace report"]);
    beside("11.4 million calls: `report` on uftrace.data", Seconds(ours), "uftrace", Seconds(uftrace), "");

    bench.run("emberprof trace -q -- ./calls 38");
    for (what, command) in [("`replay`", "replay"), ("Chrome export", "export --format chrome --all")] {
        let heap = Bytes(bench.peak_heap(&format!("emberprof {command}")));
        alone(&format!("126 million calls: heap of {what}"), heap, "300 MB");
    }
}
