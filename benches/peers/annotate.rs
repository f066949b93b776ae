//! Annotating one function of rustc, beside `perf annotate`.

use crate::figure::{alone, beside, seconds};
use crate::harness::{Bench, PERF};

pub fn run(bench: &Bench) {
    bench.copy("tests/workloads/big.rs");
    let rustc = "rustc -O -C codegen-units=1 big.rs";
    bench.run(&format!("emberprof record -q -- {rustc} && {PERF} {rustc}"));
    // perf calls a C++ function by its name without parameters.
    let report = bench.json("emberprof report --json");
    let mut names = report["functions"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap());
    let name = names.find(|name| name.starts_with("llvm::") && !name.split('(').next().unwrap().contains('<')).unwrap();
    let [ours, whole, perf, regions] = bench.timed(
        3,
        [
            &format!("emberprof annotate --function '{name}' | grep -c mov"),
            &format!("emberprof annotate --function '{name}' --all | grep -c mov"),
            &format!("perf annotate --stdio -s '{}' | grep -c mov", name.split('(').next().unwrap()),
            "emberprof annotate",
        ],
    );
    beside("rustc: annotate its hottest LLVM function", seconds(ours), "perf annotate", seconds(perf));
    beside("the same with `--all`, cold parts included", seconds(whole), "perf annotate", seconds(perf));
    alone("rustc: annotate the hottest regions", seconds(regions));
}
