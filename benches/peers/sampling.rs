//! Sampling, beside `perf record`.

use crate::harness::Figure::{Bytes, Seconds, Share};
use crate::harness::{Bench, PERF, alone, beside};

const RECORD: &str = "emberprof record -q --";

pub fn run(bench: &Bench) {
    interruptions(bench);
    overhead(bench);
    compiler(bench);
    let [ours, perf] = bench.fastest(9, [&format!("{RECORD} true"), &format!("{PERF} true")]);
    beside("`record -- true`", Seconds(ours), "perf", Seconds(perf), "at most 1×");
}

/// What a thread loses to samples and holds themselves, which can be measured far more finely than a whole run.
fn interruptions(bench: &Bench) {
    bench.workload("gaps.c");
    let second = |script: String| move || bench.run(&script).trim().parse::<f64>().unwrap();
    let scripts = [("", 0), (PERF, 0), (RECORD, 0), (RECORD, 100_000)];
    let measures = scripts.map(|(recorder, depth)| second(format!("{recorder} ./gaps {depth}")));
    let [nothing, perf, shallow, held] = bench.least(9, measures.each_ref().map(|measure| measure as _)).map(Seconds);
    beside("a second of spinning, at 1 kHz", shallow, "perf without stacks", perf, "goal 1.005×");
    beside("a second of spinning, at 1 kHz", shallow, "alone", nothing, "");
    beside("a second of spinning, with holds", held, "alone", nothing, "goal 1.03×");
}

fn overhead(bench: &Bench) {
    bench.workload("shares.c");
    bench.workload("deny_perf.c");
    bench.workload("sleepers.c");
    let compare = |measure: &str, recorder: &str, command: &str, (peer, baseline): (&str, &str), target: &str| {
        let [ours, theirs] =
            bench.least(9, [&|| bench.seconds_inside(recorder, command), &|| bench.seconds_inside(baseline, command)]);
        beside(measure, Seconds(ours), peer, Seconds(theirs), target);
    };
    let (perf, nothing) = (("perf without stacks", PERF), ("alone", ""));
    compare("shallow stacks at 1 kHz", RECORD, "./shares 3 0", perf, "1.03×, goal 1.005×");
    compare("shallow stacks at 1 kHz", RECORD, "./shares 3 0", nothing, "");
    compare("stacks 3,000 frames deep", RECORD, "./shares 0 3", nothing, "1.10×, goal 1.03×");
    compare("perf events denied", &format!("./deny_perf {RECORD}"), "./shares 3 0", nothing, "");
    compare("`--wall`, 1,000 threads asleep", "emberprof record -q --wall --", "./sleepers 1000", nothing, "1.05×");
}

fn compiler(bench: &Bench) {
    bench.copy("tests/workloads/big.rs");
    let (rustc, dwarf) = ("rustc -O -C codegen-units=1 big.rs", format!("{PERF} --call-graph dwarf"));
    let [ours, perf] = bench.least(
        3,
        [&|| bench.seconds_to_answer(RECORD, rustc, "emberprof report"), &|| {
            bench.seconds_to_answer(&dwarf, rustc, "perf report --stdio --no-inline")
        }],
    );
    let peer = "perf `--call-graph dwarf`";
    beside("rustc: from its exit to the report", Seconds(ours), "perf `--no-inline`", Seconds(perf), "1/2, goal 1/10");
    beside(
        "rustc: file",
        Bytes(bench.size("emberprof.data")),
        peer,
        Bytes(bench.size("perf.data")),
        "1/30, goal 1/100",
    );
    // perf does not say which of its stacks are whole, so its stack copies are unwound here, by the same rules as ours.
    let complete = |file: &str| {
        let info = bench.json(&format!("emberprof info --json {file}"));
        let number = |name: &str| info[name].as_f64().unwrap();
        Share(number("complete") / (number("samples") + number("lost")))
    };
    beside("rustc: complete stacks", complete("emberprof.data"), peer, complete("perf.data"), "98%, goal 99.9%");
    alone("rustc: the recorder's heap", Bytes(bench.peak_heap(&format!("emberprof record -q -- {rustc}"))), "300 MB");
}
