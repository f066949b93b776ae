//! Allocation in the heaps of language runtimes, beside memray and the JVM's flight recorder.

use crate::figure::{beside, seconds};
use crate::harness::Bench;

const RECORD: &str = "emberprof record -q --alloc --";
const JAVA: &str = "-cp classes Heap";

/// Each workload with how it is built and run.
const WORKLOADS: [(&str, &str, &str); 7] = [
    ("heap.py", "true", "/usr/bin/python3 heap.py"),
    ("heap.go", "go build -o heap-go heap.go", "./heap-go"),
    ("Heap.java", "javac -g -d classes Heap.java", "java -cp classes Heap"),
    ("heap.js", "true", "node heap.js"),
    ("Heap.hs", "ghc -O -g -outputdir build -o heap-hs Heap.hs", "./heap-hs"),
    ("heap.ml", "ocamlopt -g -o heap-ml heap.ml", "./heap-ml"),
    ("heap.erl", "erlc heap.erl", "erl -noshell -run heap main 200000"),
];

pub fn run(bench: &Bench) {
    for (source, build, command) in WORKLOADS {
        bench.copy(&format!("tests/workloads/{source}"));
        bench.run(build);
        let (recorded, alone) = (|| bench.seconds_inside(RECORD, command), || bench.seconds_inside("", command));
        let [ours, alone] = bench.in_turns(5, [&recorded, &alone]);
        beside(&format!("`{source}`, which does little but allocate"), seconds(ours), "alone", seconds(alone));
    }

    let flight_recorder = format!("java -XX:StartFlightRecording=settings=profile,filename=heap.jfr {JAVA}");
    let [ours, theirs] = bench.timed(3, [&format!("{RECORD} java {JAVA}"), &flight_recorder]);
    beside("`Heap.java`, until the profile is written", seconds(ours), "JFR", seconds(theirs));

    // Both run the interpreter that memray is installed for.
    let python = bench.run(r#"sed -n '1s/^#!//p' "$(command -v memray)""#);
    assert!(!python.is_empty(), "memray is not on PATH");
    let memray = "memray run -q -f -o heap.memray --trace-python-allocators heap.py";
    let [ours, theirs] = bench.timed(2, [&format!("{RECORD} {} heap.py", python.trim()), memray]);
    beside("`heap.py`, until the profile is written", seconds(ours), "memray", seconds(theirs));
}
