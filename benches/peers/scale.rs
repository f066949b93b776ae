//! Each recorder's time and memory on a job, and on one ten times as large.

use crate::figure::{beside, bytes, seconds};
use crate::harness::Bench;

const TENTH: &str = "a tenth of the job";

pub fn run(bench: &Bench) {
    bench.workload("crowd.c");
    bench.workload("shares.c");
    bench.workload("spawner.c");
    let threads = |count: u32| format!("./crowd {count}");
    let processes = |count: u32| format!("./spawner {count}");
    for mode in ["record", "record --wall", "record --alloc", "trace"] {
        compare(bench, "2,000 threads", mode, [200, 2000].map(threads));
    }
    compare(bench, "100,000 processes", "record", [10_000, 100_000].map(processes));
    compare(bench, "2,000 processes", "trace", [200, 2000].map(processes));
    // Ten minutes at 999 Hz take as many samples as half a minute does at this rate.
    compare(bench, "600,000 samples", "record -F 20000", [300, 3000].map(|rounds| format!("./shares 3 0 {rounds}")));
}

fn compare(bench: &Bench, job: &str, mode: &str, commands: [String; 2]) {
    let [small, large] = commands.map(|command| {
        let began = std::time::Instant::now();
        let heap = bench.peak_heap(&format!("emberprof {mode} -q -- {command}"));
        [
            ("time", seconds(began.elapsed().as_secs_f64())),
            ("heap", bytes(heap)),
            ("file", bytes(bench.size("emberprof.data"))),
        ]
    });
    for ((measure, large), (_, small)) in large.into_iter().zip(small) {
        beside(&format!("{job}, `{mode}`: {measure}"), large, TENTH, small);
    }
}
