//! Language runtimes, beside `perf record`.

use crate::figure::{beside, seconds, share};
use crate::harness::{Bench, PERF};
use crate::support::Folded;

const RECORD: &str = "emberprof record -q --";
const CHAIN: [&str; 4] = ["outer", "middle", "inner", "hot"];

/// Each workload's source, and the command that builds it.
const BUILDS: [(&str, &str); 11] = [
    ("Chain.hs", "ghc -O -g -outputdir build -o chain-hs Chain.hs"),
    ("chain.erl", "erlc chain.erl"),
    ("Dot.java", "javac -g -d classes Dot.java"),
    ("chain.js", "true"),
    ("chain.py", "true"),
    ("chain.rb", "true"),
    ("chain.php", "true"),
    ("chain.pl", "true"),
    ("chain.lua", "true"),
    ("chain.go", "go build -ldflags='-s -w' -o chain-go chain.go"),
    ("chain.ml", "ocamlopt -g -o chain-ml chain.ml"),
];

const RUNS: [(&str, &str); 15] = [
    ("Haskell", "./chain-hs spin"),
    ("Haskell, 10,000 frames deep", "./chain-hs deep"),
    ("Haskell, allocating", "./chain-hs alloc"),
    ("Erlang", "erl -noshell -s chain main -s erlang halt"),
    ("Erlang, in BIFs", "erl -noshell -s chain bifs -s erlang halt"),
    ("Java", "java -cp classes Dot"),
    ("Node", "node chain.js"),
    ("Python", "python3 chain.py"),
    ("Go, stripped", "./chain-go"),
    ("OCaml", "./chain-ml"),
    ("Ruby", "ruby chain.rb"),
    ("PHP", "php chain.php"),
    ("Perl", "perl chain.pl"),
    ("Lua", "lua5.4 chain.lua"),
    ("LuaJIT", "luajit chain.lua"),
];

pub fn run(bench: &Bench) {
    for (source, build) in BUILDS {
        bench.copy(&format!("tests/workloads/{source}"));
        bench.run(build);
    }
    for (name, command) in RUNS {
        let [ours, alone] =
            bench.in_turns(3, [&|| bench.seconds_inside(RECORD, command), &|| bench.seconds_inside("", command)]);
        beside(&format!("{name}: time"), seconds(ours), "alone", seconds(alone));
        // Ruby writes a method as `Object#hot`.
        let stacks = Folded::parse(&bench.run("emberprof export --format folded").replace('#', "."));
        let (ours, perf) = (whole(&stacks), whole(&perf_stacks(bench, command)));
        beside(&format!("{name}: whole chains"), share(ours), "perf `--call-graph dwarf`", share(perf));
    }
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
