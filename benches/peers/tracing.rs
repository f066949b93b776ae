//! Tracing, beside uftrace.

use crate::figure::{alone, beside, bytes, seconds, share};
use crate::harness::Bench;

const TRACE: &str = "emberprof trace -q";
/// The calls that `calls.c` makes.
const CALLS: f64 = 11_405_773.0;

pub fn run(bench: &Bench) {
    bench.workload("calls.c");
    bench.write(
        "clocks.c",
        format!("int main(void) {{ for (long read = 0; read < 2 * {CALLS}; read++) __builtin_ia32_rdtsc(); }}"),
    );
    bench.run("gcc -O2 -o clocks clocks.c");
    let [ours, uftrace, clocks] =
        bench.timed(5, [&format!("{TRACE} -- ./calls"), "uftrace record -P . ./calls", "./clocks"]);
    beside("11.4 million calls: whole run", seconds(ours), "uftrace `-P .`", seconds(uftrace));
    beside("11.4 million calls: whole run", seconds(ours), "two clock reads a call", seconds(clocks));
    let [ours, uftrace] = ["emberprof.data", "uftrace.data"].map(|file| bytes(bench.size(file)));
    beside("11.4 million calls: file", ours, "uftrace", uftrace);
    let [ours, uftrace] = bench.timed(3, ["emberprof report", "uftrace report"]);
    beside("11.4 million calls: `report`", seconds(ours), "uftrace", seconds(uftrace));
    alone("126 million calls: heap of `trace`", bytes(bench.peak_heap(&format!("{TRACE} -- ./calls 38"))));

    let hello = r#"erl -noshell -noinput -eval 'io:format("hello world~n").' -s init stop"#;
    let [traced, plain] = bench.timed(3, [&format!("{TRACE} -- {hello}"), hello]);
    beside("Erlang's hello world: whole run", seconds(traced), "alone", seconds(plain));
    let calls = bench.json("emberprof info --json")["samples"].as_u64().unwrap();
    alone(&format!("Erlang's hello world: file of {calls} calls"), bytes(bench.size("emberprof.data")));

    for (name, flags_and_command) in [
        ("the Erlang VM", format!("-- {hello}")),
        ("sqlite3", "-L sqlite3 -- sqlite3 :memory: 'select 1'".to_owned()),
        ("python3", "-- /usr/bin/python3 -c pass".to_owned()),
        ("git", "-- /usr/bin/git --version".to_owned()),
        ("cc1", "-- $(gcc -print-prog-name=cc1) -quiet -o /dev/null /dev/null".to_owned()),
        ("libc", "-L libc -- ./calls 1".to_owned()),
    ] {
        bench.run(&format!("{TRACE} {flags_and_command}"));
        let info = bench.json("emberprof info --json");
        let traced = info["traced"].as_u64().unwrap() as usize;
        let all = traced + info["untraced"].as_array().unwrap().len();
        alone(&format!("{name}: share patched of {all} functions"), share(traced as f64 / all as f64));
    }
}
