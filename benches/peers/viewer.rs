//! The page of large profiles, in Chromium. It needs `npm ci`.

use crate::figure::{alone, bytes, number, seconds};
use crate::harness::Bench;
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
    alone("page of a million samples: samples", number(samples_in(1.05 * SAMPLES / rate)));
}

fn page(bench: &Bench, subject: &str) {
    let [writing] = bench.timed(3, ["emberprof export -o page.html"]);
    let script = repository("tests/browser/speed.js");
    let timed = |what: &str| bench.json(&format!("node '{}' page.html", script.display()))[what].as_f64().unwrap();
    let [draw, zoom] = bench.in_turns(3, [&|| timed("draw"), &|| timed("zoom")]);
    alone(&format!("page of {subject}: writing"), seconds(writing));
    alone(&format!("page of {subject}: size"), bytes(bench.size("page.html")));
    alone(&format!("page of {subject}: first drawing"), seconds(draw));
    alone(&format!("page of {subject}: slowest zoom"), seconds(zoom));
}
