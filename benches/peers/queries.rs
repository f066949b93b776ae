//! Sums of many profiles, beside `go tool pprof`, and reports of very large ones.

use std::fmt::Write;

use crate::figure::{alone, beside, bytes, seconds};
use crate::harness::Bench;

pub fn run(bench: &Bench) {
    sums(bench);
    large(bench);
}

fn sums(bench: &Bench) {
    bench.copy("tests/workloads/big.rs");
    bench.run("emberprof record -q -o one.data -- rustc -O -C codegen-units=1 big.rs");
    bench.run("emberprof export one.data -o one.pprof");
    let copies = |file: &str, count| format!("{file} ").repeat(count);
    let [tenth, all] = [100, 1000].map(|count| format!("emberprof report {}", copies("one.data", count)));
    let pprof = format!("go tool pprof -top -symbolize=none {}", copies("one.pprof", 100));
    let [tenth_time, all_time, pprof_time] = bench.timed(3, [&tenth, &all, &pprof]);
    beside("summing 100 profiles of rustc", seconds(tenth_time), "pprof", seconds(pprof_time));
    beside("summing 1,000 of them: time", seconds(all_time), "100 of them", seconds(tenth_time));
    let [tenth_heap, all_heap] = [&tenth, &all].map(|command| bytes(bench.peak_heap(command)));
    beside("summing 1,000 of them: heap", all_heap, "100 of them", tenth_heap);
}

fn large(bench: &Bench) {
    bench.write("wide", wandering_stacks(1_000_000));
    bench.write("deep", (0..100_000).map(|depth| format!("f{};", depth % 1000)).collect::<String>() + "leaf 1\n");
    bench.run("emberprof import -o wide.data wide && emberprof import -o deep.data deep");
    for (file, size) in [("wide.data", "a million samples"), ("deep.data", "a stack 100,000 deep")] {
        for view in ["report", "report --tree", "report --callers"] {
            let [time] = bench.timed(3, [&format!("emberprof {view} {file}")]);
            alone(&format!("`{view}` of {size}"), seconds(time));
        }
    }
}

/// Folded stacks of a program with 20,000 functions, each of which has a usual callee and some rare ones.
fn wandering_stacks(samples: usize) -> String {
    let (mut text, mut random) = (String::new(), fastrand::Rng::with_seed(1));
    for _ in 0..samples {
        let mut function = 0;
        for _ in 0..random.usize(10..30) {
            function = (function * 7 + if random.u8(..8) == 0 { random.usize(2..5) } else { 1 }) % 20_000;
            write!(text, "f{function};").unwrap();
        }
        text += "leaf 1\n";
    }
    text
}
