//! Language runtimes, beside `perf record` and py-spy.

use crate::harness::Figure::{Seconds, Share};
use crate::harness::{Bench, PERF, beside};
use crate::support::Folded;

const RECORD: &str = "emberprof record -q --";
const PY_SPY: &str = "py-spy record --subprocesses --format raw -o py-spy.txt --";
const CHAIN: [&str; 4] = ["outer", "middle", "inner", "hot"];
const PYTHON: &str = "python3 chain.py";

/// Each workload's source, and the command that builds it.
const BUILDS: [(&str, &str); 7] = [
    ("Chain.hs", "ghc -O -g -outputdir build -o chain-hs Chain.hs"),
    ("chain.erl", "erlc chain.erl"),
    ("Dot.java", "javac -g -d classes Dot.java"),
    ("chain.js", "true"),
    ("chain.py", "true"),
    ("chain.go", "go build -ldflags='-s -w' -o chain-go chain.go"),
    ("chain.ml", "ocamlopt -g -o chain-ml chain.ml"),
];

const RUNS: [(&str, &str); 10] = [
    ("Haskell", "./chain-hs spin"),
    ("Haskell, 10,000 frames deep", "./chain-hs deep"),
    ("Haskell, allocating", "./chain-hs alloc"),
    ("Erlang", "erl -noshell -s chain main -s erlang halt"),
    ("Erlang, in BIFs", "erl -noshell -s chain bifs -s erlang halt"),
    ("Java", "java -cp classes Dot"),
    ("Node", "node chain.js"),
    ("Python", PYTHON),
    ("Go, stripped", "./chain-go"),
    ("OCaml", "./chain-ml"),
];

pub fn run(bench: &Bench) {
    for (source, build) in BUILDS {
        bench.copy(&format!("tests/workloads/{source}"));
        bench.run(build);
    }
    for (name, command) in RUNS {
        let [ours, alone] =
            bench.least(3, [&|| bench.seconds_inside(RECORD, command), &|| bench.seconds_inside("", command)]);
        beside(&format!("{name}: time"), Seconds(ours), "alone", Seconds(alone), "1.10×, goal 1.03×");
        let (ours, perf) = (whole(&bench.stacks()), whole(&perf_stacks(bench, command)));
        beside(
            &format!("{name}: whole chains"),
            Share(ours),
            "perf `--call-graph dwarf`",
            Share(perf),
            "90%, goal 99%",
        );
    }
    py_spy(bench);
}

fn py_spy(bench: &Bench) {
    let [ours, theirs] =
        bench.least(3, [&|| bench.seconds_inside(RECORD, PYTHON), &|| bench.seconds_inside(PY_SPY, PYTHON)]);
    beside("Python: time", Seconds(ours), "py-spy at 100 Hz", Seconds(theirs), "");
    // py-spy writes a frame as `hot (chain.py:7)`.
    let stacks = Folded::parse(&bench.run("cat py-spy.txt").replace(" (", "("));
    beside("Python: whole chains", Share(whole(&bench.stacks())), "py-spy", Share(whole(&stacks)), "");
}

/// The part of the hot function's weight that has the whole chain. It is 0 where that function has no name.
fn whole(stacks: &Folded) -> f64 {
    stacks.share(&CHAIN) / stacks.share(&CHAIN[3..]).max(f64::MIN_POSITIVE)
}

/// perf's own stacks. It leaves these languages' names mangled, so a frame counts if it holds a name of the chain.
fn perf_stacks(bench: &Bench, command: &str) -> Folded {
    bench.run(&format!("{PERF} --call-graph dwarf -- {command}"));
    let script = bench.run("perf script --no-inline -F ip,sym");
    let named = |frame: &str| CHAIN.into_iter().find(|name| frame.contains(name)).map(str::to_owned);
    Folded(script.split("\n\n").map(|sample| (sample.lines().rev().filter_map(named).collect(), 1)).collect())
}
