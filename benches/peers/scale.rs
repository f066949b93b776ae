//! The recorder's time and memory on a job, and on one ten times as large.

use crate::harness::Figure::{Bytes, Seconds};
use crate::harness::{Bench, beside};

pub fn run(bench: &Bench) {
    bench.workload("sleepers.c");
    bench.workload("shares.c");
    let threads = |count: u32| format!("./sleepers {count}");
    let processes = |count: u32| format!("sh -c 'for i in $(seq {count}); do /bin/true; done'");
    let rounds = |count: u32| format!("./shares 3 1 {count}");
    for (job, mode, small, large) in [
        ("2,000 threads", "", threads(200), threads(2000)),
        ("2,000 threads, `--wall`", "--wall", threads(200), threads(2000)),
        ("5,000 processes", "", processes(500), processes(5000)),
        ("a run ten times as long", "", rounds(200), rounds(2000)),
    ] {
        let record = |command: &str| format!("emberprof record -q {mode} -- {command}");
        let [ours, alone] = bench.fastest(2, [&record(&large), &large]);
        beside(&format!("{job}: time"), Seconds(ours), "alone", Seconds(alone), "");
        let [small, large] =
            [small, large].map(|command| (bench.peak_heap(&record(&command)), bench.size("emberprof.data")));
        beside(&format!("{job}: heap"), Bytes(large.0), "a tenth of the job", Bytes(small.0), "at most 10×");
        beside(&format!("{job}: file"), Bytes(large.1), "a tenth of the job", Bytes(small.1), "at most 10×");
    }
}
