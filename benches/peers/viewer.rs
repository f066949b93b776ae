//! The page of large profiles, in Chromium. It needs `npm ci`.

use crate::harness::Figure::{Bytes, Number, Seconds};
use crate::harness::{Bench, alone};
use crate::support::repository;

const SAMPLES: f64 = 1e6;

pub fn run(bench: &Bench) {
    record_many_samples(bench);
    page(bench, "a million samples");
    bench.run(r#"emberprof trace -q -- erl -noshell -noinput -eval 'io:format("hello world~n").' -s init stop"#);
    page(bench, "the BEAM trace");
}

/// How many samples a second brings depends on the machine, so a short run finds that out first.
fn record_many_samples(bench: &Bench) {
    bench.workload("many_paths.c");
    let samples_in = |seconds: f64| {
        bench.run(&format!("emberprof record -q -F 20000 -- ./many_paths {:.0}", 1000.0 * seconds));
        bench.json("emberprof info --json")["samples"].as_f64().unwrap()
    };
    let rate = samples_in(2.0) / 2.0;
    alone("page of a million samples: samples", Number(samples_in(1.05 * SAMPLES / rate)), "");
}

fn page(bench: &Bench, subject: &str) {
    let writing = bench.seconds("emberprof export -o page.html");
    let script = repository("tests/browser/speed.js");
    let timed = |what: &str| bench.json(&format!("node '{}' page.html", script.display()))[what].as_f64().unwrap();
    let [draw, zoom] = bench.least(3, [&|| timed("draw"), &|| timed("zoom")]);
    alone(&format!("page of {subject}: writing"), Seconds(writing), "");
    alone(&format!("page of {subject}: size"), Bytes(bench.size("page.html")), "20 MB");
    alone(&format!("page of {subject}: first drawing"), Seconds(draw), "2 s");
    alone(&format!("page of {subject}: slowest zoom"), Seconds(zoom), "100 ms");
}
