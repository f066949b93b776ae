//! Sampling, beside `perf record`.

use crate::figure::{alone, beside, bytes, number, seconds, share};
use crate::harness::{Bench, PERF};

const RECORD: &str = "emberprof record -q --";

pub fn run(bench: &Bench) {
    stolen(bench);
    noticed(bench);
    compiler(bench);
    let [ours, perf] = bench.timed(9, [&format!("{RECORD} true"), &format!("{PERF} true")]);
    beside("`record -- true`", seconds(ours), "perf", seconds(perf));
}

/// The time that a loop which reads the clock loses, which can be measured far more finely than a whole run.
fn stolen(bench: &Bench) {
    bench.workload("stolen.c");
    bench.workload("deny_perf.c");
    for script in ["stolen.py", "stolen.rb", "stolen.php", "stolen.pl", "Stolen.hs"] {
        bench.copy(&format!("tests/workloads/{script}"));
    }
    bench.run("ghc -v0 -O1 -o stolen-hs Stolen.hs");
    let lost = |recorder: &str, command: &str| {
        let output = bench.run(&format!("{recorder} {command}"));
        output.lines().find_map(|line| line.trim().parse::<f64>().ok()).unwrap()
    };
    let compare = |measure: &str, recorder: &str, command: &str| {
        let [ours, perf] = bench.in_turns(5, [&|| lost(recorder, command), &|| lost(PERF, command)]);
        let rate = bench.json("emberprof info --json")["complete"].as_f64().unwrap() / 2.0;
        let measure = format!("time lost: {measure}, {rate:.0} whole stacks a second");
        beside(&measure, share(ours), "perf without stacks", share(perf));
        rate
    };
    compare("shallow", RECORD, "./stolen 0");
    compare("200 KB deep", RECORD, "./stolen 200");
    compare("Haskell", RECORD, "./stolen-hs");
    let python = "/usr/bin/python3 stolen.py";
    let rate = compare("Python", RECORD, python);
    let spy = format!("py-spy record --rate {rate:.0} --format raw --output spy.txt --");
    let [ours, theirs] = bench.in_turns(3, [&|| lost(RECORD, python), &|| lost(&spy, python)]);
    beside("time lost: Python", share(ours), "py-spy at that rate", share(theirs));
    compare("Ruby", RECORD, "ruby stolen.rb");
    compare("PHP", RECORD, "php stolen.php");
    compare("Perl", RECORD, "perl stolen.pl");
    compare("`--wall` with 1,000 threads asleep", "emberprof record -q --wall --", "./stolen 0 1000");
    compare("perf events denied", &format!("./deny_perf {RECORD}"), "./stolen 0");
}

/// How often programs that look out for it notice a hold, where perf events are denied.
fn noticed(bench: &Bench) {
    ["bystander.c", "sanitized.c", "transfers.c"].into_iter().for_each(|source| bench.workload(source));
    let denied = format!("./deny_perf {RECORD}");
    let count = |script: String| bench.run(&script).split_whitespace().last().unwrap().parse().unwrap();
    let [interrupted] = bench.in_turns(5, [&|| count(format!("{denied} ./bystander"))]);
    alone("perf events denied: waits interrupted by the ends of 3,000 children", number(interrupted));
    let [short] = bench.in_turns(5, [&|| count(format!("{denied} ./transfers"))]);
    alone("perf events denied: short counts in 425 large transfers", number(short));
    let done: f64 = count(format!("for _ in $(seq 100); do {denied} ./sanitized; done | grep -c done"));
    alone("perf events denied: failures in 100 runs with AddressSanitizer", number(100.0 - done));
}

fn compiler(bench: &Bench) {
    bench.copy("tests/workloads/big.rs");
    let (rustc, dwarf) = ("rustc -O -C codegen-units=1 big.rs", format!("{PERF} --call-graph dwarf"));
    let [ours, perf] = bench.in_turns(
        3,
        [&|| bench.seconds_to_answer(RECORD, rustc, "emberprof report"), &|| {
            bench.seconds_to_answer(&dwarf, rustc, "perf report --stdio --no-inline")
        }],
    );
    let peer = "perf `--call-graph dwarf`";
    beside("rustc: from its exit to the report", seconds(ours), "perf `--no-inline`", seconds(perf));
    beside("rustc: file", bytes(bench.size("emberprof.data")), peer, bytes(bench.size("perf.data")));
    // perf does not say which of its stacks are whole, so its stack copies are unwound here, by the same rules as ours.
    let complete = |file: &str| {
        let info = bench.json(&format!("emberprof info --json {file}"));
        let number = |name: &str| info[name].as_f64().unwrap();
        share(number("complete") / (number("samples") + number("lost")))
    };
    beside("rustc: complete stacks", complete("emberprof.data"), peer, complete("perf.data"));
    alone("rustc: the recorder's heap", bytes(bench.peak_heap(&format!("emberprof record -q -- {rustc}"))));
}
