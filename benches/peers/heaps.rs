//! Allocation in the heaps of language runtimes, beside memray and the JVM's flight recorder.

use crate::harness::Figure::Seconds;
use crate::harness::{Bench, beside};

const RECORD: &str = "emberprof record -q --alloc --";
const TARGET: &str = "1.25×, goal 1.05×";
const JAVA: &str = "-cp classes Heap";

/// Each workload with how it is built and run, and its target.
const WORKLOADS: [(&str, &str, &str, &str); 7] = [
    ("heap.py", "true", "/usr/bin/python3 heap.py", "1.6×, goal 1.2×"),
    ("heap.go", "go build -o heap-go heap.go", "./heap-go", TARGET),
    ("Heap.java", "javac -g -d classes Heap.java", "java -cp classes Heap", TARGET),
    ("heap.js", "true", "node heap.js", TARGET),
    ("Heap.hs", "ghc -O -g -outputdir build -o heap-hs Heap.hs", "./heap-hs", TARGET),
    ("heap.ml", "ocamlopt -g -o heap-ml heap.ml", "./heap-ml", TARGET),
    ("heap.erl", "erlc heap.erl", "erl -noshell -run heap main 200000", TARGET),
];

pub fn run(bench: &Bench) {
    for (source, build, command, target) in WORKLOADS {
        bench.copy(&format!("tests/workloads/{source}"));
        bench.run(build);
        let (recorded, alone) = (|| bench.seconds_inside(RECORD, command), || bench.seconds_inside("", command));
        let [ours, alone] = bench.least(5, [&recorded, &alone]);
        beside(&format!("`{source}`, which does little but allocate"), Seconds(ours), "alone", Seconds(alone), target);
    }

    let flight_recorder = format!("java -XX:StartFlightRecording=settings=profile,filename=heap.jfr {JAVA}");
    let [ours, theirs] = bench.fastest(3, [&format!("{RECORD} java {JAVA}"), &flight_recorder]);
    beside("`Heap.java`, until the profile is written", Seconds(ours), "JFR", Seconds(theirs), "");

    // Both run the interpreter that memray is installed for.
    let python = bench.run(r#"sed -n '1s/^#!//p' "$(command -v memray)""#);
    assert!(!python.is_empty(), "memray is not on PATH");
    let memray = "memray run -q -f -o heap.memray --trace-python-allocators heap.py";
    let [ours, theirs] = bench.fastest(2, [&format!("{RECORD} {} heap.py", python.trim()), memray]);
    beside("`heap.py`, until the profile is written", Seconds(ours), "memray", Seconds(theirs), "");
}
