//! Annotating one function of rustc, beside `perf annotate`.

use crate::harness::Figure::Seconds;
use crate::harness::{Bench, PERF, alone, beside};

pub fn run(bench: &Bench) {
    bench.copy("tests/workloads/big.rs");
    let rustc = "rustc -O -C codegen-units=1 big.rs";
    bench.run(&format!("emberprof record -q -- {rustc} && {PERF} {rustc}"));
    // perf calls a C++ function by its name without parameters.
    let report = bench.json("emberprof report --json");
    let mut names = report["functions"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap());
    let name = names.find(|name| name.starts_with("llvm::") && !name.split('(').next().unwrap().contains('<')).unwrap();
    let [ours, whole, perf, regions] = bench.fastest(
        3,
        [
            &format!("emberprof annotate --function '{name}' | grep -c mov"),
            &format!("emberprof annotate --function '{name}' --all | grep -c mov"),
            &format!("perf annotate --stdio -s '{}' | grep -c mov", name.split('(').next().unwrap()),
            "emberprof annotate",
        ],
    );
    beside("rustc: annotate its hottest LLVM function", Seconds(ours), "perf annotate", Seconds(perf), "1/10");
    beside("the same with `--all`, cold parts included", Seconds(whole), "perf annotate", Seconds(perf), "");
    alone("rustc: annotate the hottest regions", Seconds(regions), "");
}
