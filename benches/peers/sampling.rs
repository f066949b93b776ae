//! Sampling, beside `perf record`.

use crate::harness::Figure::{Bytes, Seconds, Share};
use crate::harness::{Bench, PERF, alone, beside};

const RECORD: &str = "emberprof record -q --";

pub fn run(bench: &Bench) {
    stolen(bench);
    compiler(bench);
    let [ours, perf] = bench.fastest(9, [&format!("{RECORD} true"), &format!("{PERF} true")]);
    beside("`record -- true`", Seconds(ours), "perf", Seconds(perf), "at most 1×");
}

/// The time that a loop which reads the clock loses, which can be measured far more finely than a whole run.
fn stolen(bench: &Bench) {
    bench.workload("stolen.c");
    bench.workload("deny_perf.c");
    bench.copy("tests/workloads/stolen.py");
    bench.copy("tests/workloads/Stolen.hs");
    bench.run("ghc -v0 -O1 -o stolen-hs Stolen.hs");
    let lost = |recorder: &str, command: &str| {
        let output = bench.run(&format!("{recorder} {command}"));
        output.lines().find_map(|line| line.trim().parse::<f64>().ok()).unwrap()
    };
    let compare = |measure: &str, recorder: &str, command: &str, target: &str| {
        let [ours, perf] = bench.least(5, [&|| lost(recorder, command), &|| lost(PERF, command)]);
        let rate = bench.json("emberprof info --json")["complete"].as_f64().unwrap() / 2.0;
        let figure = format!("{:+.1} points", 100.0 * (ours - perf));
        let (ours, perf) = (Share(ours), Share(perf));
        println!(
            "| time lost: {measure} | {ours}, {rate:.0} stacks a second | perf without stacks: {perf} | {figure} | {target} |"
        );
        rate
    };
    compare("shallow stacks", RECORD, "./stolen 0", "+0.7, goal +0.2");
    compare("200 KB deep", RECORD, "./stolen 200", "+2.5 at 400, goal +1 at 1,000");
    compare("Haskell", RECORD, "./stolen-hs", "+2.5 at 400, goal +1 at 1,000");
    let rate = compare("Python", RECORD, "python3 stolen.py", "+2.5 at 400, goal +1 at 1,000");
    let spy = format!("py-spy record --rate {rate:.0} --format raw --output spy.txt --");
    let [ours, theirs] = bench.least(3, [&|| lost(RECORD, "python3 stolen.py"), &|| lost(&spy, "python3 stolen.py")]);
    beside("time lost: Python", Share(ours), "py-spy at that rate", Share(theirs), "");
    compare("`--wall`, 1,000 threads asleep", "emberprof record -q --wall --", "./stolen 0 1000", "+3, goal +1");
    compare("perf events denied", &format!("./deny_perf {RECORD}"), "./stolen 0", "");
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
