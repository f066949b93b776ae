//! Haskell, Erlang, Elixir, Python, Go and OCaml, each in whichever version comes first on the path.

use std::fs;

use serde_json::Value;

use crate::support::{Folded, Outcome, Scratch, is_called, is_emulated};

const CHAIN: [&str; 4] = ["outer", "middle", "inner", "hot"];
const EPOLL_WAIT: &str = if cfg!(target_arch = "aarch64") { "epoll_pwait" } else { "epoll_wait" };
/// For aarch64, Debian's GHC compiles through LLVM, which gives no lines and names only what is exported.
const GHC_HAS_DWARF: bool = cfg!(target_arch = "x86_64");
const RECORD: &str = "emberprof record -q";

/// A folder in which a workload has been built by its `Build:` line.
fn built(source: &str) -> Scratch {
    let scratch = Scratch::new();
    for name in [source, "crossing.c", "crossing_stubs.c"] {
        scratch.copy(&format!("tests/workloads/{name}"));
    }
    let text = fs::read_to_string(scratch.path(source)).unwrap();
    if !GHC_HAS_DWARF {
        scratch.write(source, text.replace("module Main (main)", "module Main"));
    }
    if let Some((_, build)) = text.lines().find_map(|line| line.split_once("Build:")) {
        scratch.run(build);
    }
    scratch
}

fn record(scratch: &Scratch, command: &str) -> Folded {
    scratch.run(&format!("{RECORD} -- {command}"));
    scratch.stacks()
}

/// Attaches to a program whose first thread is in a timed `epoll_wait` already. Most of its registers
/// stay unknown. Gives the stacks of that wait. On a loaded machine a short recording can end before it sees any.
fn record_wait(scratch: &Scratch, command: &str) -> Folded {
    let mut server = scratch.start(&format!("exec {command}"));
    let (pid, epoll_wait) = (server.id(), if cfg!(target_arch = "aarch64") { "22" } else { "232" });
    let recorded = scratch.attempt(&format!(
        "timeout 100 sh -c 'until grep -qw ^{epoll_wait} /proc/{pid}/syscall; do sleep 0.01; done' &&
         for seconds in 0.3 1 4 16; do
             emberprof record -q --wall --duration $seconds -p {pid} &&
                 emberprof export --format folded --thread {pid} | grep {EPOLL_WAIT} && break
         done"
    ));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!(recorded.status, 0, "{}", recorded.stderr);
    Folded::parse(&recorded.stdout)
}

fn erl(module: &str, function: &str) -> String {
    format!("erl -noshell -s {module} {function} -s erlang halt")
}

/// The rows of a report that are about `function`.
fn rows(scratch: &Scratch, options: &str, function: &str) -> Vec<Value> {
    let report = scratch.json(&format!("emberprof report --json {options}"));
    report["functions"].as_array().unwrap().iter().filter(|row| row["name"] == function).cloned().collect()
}

#[track_caller]
pub fn assert_line(scratch: &Scratch, function: &str, file: &str, line: u64) {
    let rows = rows(scratch, "--by line", function);
    let is_there = |row: &Value| row["line"] == line && row["file"].as_str().is_some_and(|path| path.ends_with(file));
    assert!(rows.iter().any(is_there), "{function} is never at {file}:{line}: {rows:?}");
}

/// The part of a function's time that went to collecting garbage.
pub fn gc_share(scratch: &Scratch, function: &str) -> f64 {
    let row = &rows(scratch, "", function)[0];
    row["gc"].as_f64().unwrap_or(0.0) / row["total"].as_f64().unwrap()
}

/// Requires that stacks which hold `function` hold it about `depth` times.
#[track_caller]
pub fn assert_depth(stacks: &Folded, function: &str, depth: usize) {
    let count = |(frames, _): &(Vec<String>, u64)| frames.iter().filter(|frame| is_called(frame, function)).count();
    assert_eq!(stacks.0.iter().map(count).max(), Some(depth));
}

/// Requires many pairs of `made_N` and `spin_N`, and none whose numbers differ.
#[track_caller]
pub fn assert_reused_addresses_keep_their_names(stacks: &Folded) {
    let number = |frames: &[String], stem: &str| {
        let digits = |name: &str| name.split_once(stem)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        frames.iter().find_map(|frame| -> Option<u32> { digits(frame.split(" <").next()?) })
    };
    let pairs = stacks.0.iter().filter_map(|(frames, _)| number(frames, "made_").zip(number(frames, "spin_")));
    let (mut same, different): (Vec<_>, Vec<_>) = pairs.partition(|(made, spin)| made == spin);
    same.sort();
    same.dedup();
    assert!(same.len() >= 8 && different.is_empty(), "{same:?} and {different:?}");
}

#[test]
fn haskell_stacks_cross_chunks_and_collections() {
    let scratch = built("Chain.hs");
    let stacks = record(&scratch, "./chain-hs deep");
    let chain = ["hs_main", "Main.outer", "Main.middle", "Main.inner", "Main.descend", "Main.hot"];
    // LLVM inlines the last, and leaves no trace of that.
    stacks.assert_chain(&chain[..chain.len() - usize::from(!GHC_HAS_DWARF)], 0.5);
    // Where the hot code is a part of `descend`, its innermost call of itself cannot be told from the running one.
    assert_depth(&stacks, "Main.descend", 10_000 + usize::from(GHC_HAS_DWARF));
    if GHC_HAS_DWARF {
        assert_line(&scratch, "Main.middle", "Chain.hs", 51);
    }

    // With no name to go by, the stacks are whole and the collector's share is known all the same.
    scratch.run("strip --remove-section=.comment chain-hs");
    let stacks = record(&scratch, "./chain-hs alloc");
    assert!(stacks.share(&["__libc_start_main"]) > 0.9);
    assert!(gc_share(&scratch, "__libc_start_main") > 0.0);
}

#[test]
fn haskell_stacks_join_c_in_both_directions() {
    let scratch = built("Crossing.hs");
    record(&scratch, "./crossing-hs safe").assert_chain(&["Main.outer", "Main.viaSafe", "c_spin"], 0.3);
    let back = if GHC_HAS_DWARF { "Main.back" } else { "Main.back1" };
    let chain = ["Main.outer", "Main.viaRelay", "c_relay", back, "c_spin"];
    // An emulated recorder takes seconds to learn the runtime, and cuts the stacks of that time.
    let rounds = if is_emulated() { 600 } else { 80 };
    record(&scratch, &format!("./crossing-hs callback {rounds}")).assert_chain(&chain, 0.5);
    let stacks = record(&scratch, "./crossing-hs collect +RTS -N2 -qg");
    stacks.assert_chain(&["Main.outer", "Main.litter", "GarbageCollect"], 0.2);
    assert!(gc_share(&scratch, "Main.litter") > 0.3);
}

#[test]
fn a_blocked_haskell_thread_is_walked_without_a_hold() {
    let stacks = record_wait(&built("Waits.hs"), "./waits-hs");
    stacks.assert_chain(&["hs_main", EPOLL_WAIT], 1.0);
    assert_eq!(stacks.share(&["frame_dummy"]), 0.0, "local code has the name of the symbol before it");
}

#[test]
fn erlang_stacks_pass_through_bifs_and_leave_the_users_flags_alone() {
    let scratch = built("chain.erl");
    let stacks = record(&scratch, &erl("chain", "bifs"));
    stacks.assert_chain(&["chain:outer/3", "chain:middle/2", "chain:inner/2", "chain:hot/3"], 0.5);
    assert_line(&scratch, "chain:hot/3", "chain.erl", 28);

    let flags = "erl -noshell -eval 'io:write({os:getenv(\"ERL_FLAGS\"), os:getenv(\"ERL_AFLAGS\")}), halt().'";
    scratch.unchanged("emberprof record", &format!("env ERL_FLAGS='+S 1' {flags}"));
}

#[test]
fn erlang_is_followed_on_every_kind_of_scheduler() {
    let scratch = built("crossing.erl");
    let stacks = record(&scratch, &erl("crossing", "parallel"));
    assert!(stacks.share(&["left", "hot"]).min(stacks.share(&["right", "hot"])) > 0.15);
    let region = &scratch.json("emberprof annotate --json")["regions"][0];
    assert_eq!(region["function"], "crossing:hot/2");
    assert!(region["instructions"].to_string().contains("imul"));

    record(&scratch, &erl("crossing", "dirty"))
        .assert_chain(&["crossing:outer/2", "crossing:make_key/0", "erts_call_dirty_nif"], 0.2);
    record(&scratch, &erl("crossing", "collect"));
    assert!(gc_share(&scratch, "crossing:litter/2") > 0.2);
}

#[test]
fn erlang_stacks_may_be_deep_and_their_modules_replaced() {
    let scratch = built("crossing.erl");
    assert_depth(&record(&scratch, &erl("crossing", "deep")), "crossing:descend/1", 50_001);
    assert_reused_addresses_keep_their_names(&record(&scratch, &erl("crossing", "reload")));
}

#[test]
fn an_erlang_stack_that_the_collector_is_moving_gets_no_extra_frames() {
    let scratch = built("crossing.erl");
    let depths_of_a_run = |_| {
        scratch.run(&format!("emberprof record -q --hold-budget 50 -- {}", erl("crossing", "regrow")));
        let count = |frames: &[String], name| frames.iter().filter(|frame| is_called(frame, name)).count();
        let whole = scratch.stacks().0.into_iter().filter(|(frames, _)| !frames[0].starts_with("[cut"));
        whole.filter(move |(frames, _)| count(frames, "resize") > 0).map(move |(frames, _)| count(&frames, "climb"))
    };
    // Such stacks are cut when they are read late, as most are on a busy machine.
    let depths = (0..12).flat_map(depths_of_a_run).take(10);
    assert_eq!(std::collections::BTreeSet::from_iter(depths), [50_001].into());
}

#[test]
fn erlang_frames_that_are_not_filled_in_yet_invent_no_callers() {
    let stacks = record(&built("crossing.erl"), &erl("crossing", "stale"));
    stacks.assert_chain(&["churn", "wide"], 0.02);
    assert_eq!(stacks.share(&["dig", "wide"]), 0.0);
}

#[test]
fn elixir_names_read_as_elixir_writes_them() {
    let chain = ["Chain.outer/1", "anonymous fn/2 in Chain.outer/1", "Chain.inner/1", "Chain.hot/2"];
    record(&built("chain.exs"), "elixir chain.exs").assert_chain(&chain, 0.25);
}

#[test]
fn python_frames_are_merged_with_c_frames() {
    let scratch = built("crossing.py");
    let stacks = record(&scratch, "python3 crossing.py callback");
    stacks.assert_chain(&["<module>", "outer", "c_relay", "Back.größe", "c_spin"], 0.3);
    assert_line(&scratch, "Back.größe", "crossing.py", 27);
    record(&scratch, "python3 crossing.py generator").assert_chain(&["consume", "produce", "hot"], 0.3);
    assert_depth(&record(&scratch, "python3 crossing.py deep"), "descend", 5001);
}

#[test]
fn python_threads_collections_and_generated_code_keep_their_own_frames() {
    let scratch = built("crossing.py");
    let stacks = record(&scratch, "python3 crossing.py threads");
    assert!(stacks.share(&["left", "hot"]).min(stacks.share(&["right", "hot"])) > 0.15);
    assert_eq!(gc_share(&scratch, "hot"), 0.0);
    record(&scratch, "python3 crossing.py collect");
    assert!(gc_share(&scratch, "litter") > 0.5);
    assert_reused_addresses_keep_their_names(&record(&scratch, "python3 crossing.py generated"));
}

#[test]
fn python_is_attached_to_and_seen_asleep() {
    let scratch = Scratch::new();
    scratch.write("nap.py", "import os, time\ndef nap():\n while not os.path.exists('stop'):\n  open('ready', 'w')\n  time.sleep(0.3)\nnap()");
    let program = scratch.start("exec python3 nap.py");
    scratch.run("until [ -e ready ]; do sleep 0.05; done");
    let attached = scratch.attempt(&format!("emberprof record -q --wall --duration 0.5 -p {}", program.id()));
    scratch.write("stop", "");
    assert_eq!((attached.status, Outcome::of(program).status), (0, 0), "{}", attached.stderr);
    scratch.stacks().assert_chain(&["<module>", "nap"], 0.4);
}

#[test]
fn an_unknown_version_gets_native_frames_and_a_message() {
    let scratch = Scratch::new();
    let program = "const unsigned long Py_Version = 0x03630000; char _PyRuntime[4096] = {1}, PyCode_Type[8];
        long c_spin(long); int main(void) { for (int i = 0; i < 30; i++) c_spin(i); }";
    scratch.write("future.c", program);
    scratch.copy("tests/workloads/crossing.c");
    scratch.run("cc -O1 -rdynamic -o future future.c crossing.c");
    let said = scratch.refused("emberprof record -- ./future", 0);
    assert!(said.contains("future is not CPython 3.8 to 3.15"), "{said}");
    scratch.stacks().assert_chain(&["main", "c_spin"], 0.5);

    // This one says that it is 3.11, but its objects have a longer header.
    let program = "const unsigned long Py_Version = 0x030b0000; char _PyRuntime[4096] = {1};
        const char *PyCode_Type[64] = {[3] = \"type\", [5] = \"code\"}; long c_spin(long);
        void _PyEval_EvalFrameDefault(void) { for (int i = 0; i < 30; i++) c_spin(i); }
        int main(void) { _PyEval_EvalFrameDefault(); }";
    scratch.write("odd.c", program);
    let said = scratch.refused("cc -rdynamic -o odd odd.c crossing.c && emberprof record -- ./odd", 0);
    assert!(said.contains("the header of objects is not as expected"), "{said}");
    scratch.stacks().assert_chain(&["main", "_PyEval_EvalFrameDefault", "c_spin"], 0.5);
}

#[test]
fn go_needs_no_symbols() {
    let scratch = built("chain.go");
    scratch.run("go build -ldflags='-s -w' -o chain-go chain.go");
    record(&scratch, "./chain-go").assert_chain(&CHAIN, 0.8);
    assert_line(&scratch, "main.middle", "chain.go", 25);
}

#[test]
fn go_stacks_cross_the_system_stack() {
    let scratch = built("crossing.go");
    let chain = ["main.outer", "main.viaRelay", "c_relay", "main.back", "main.viaC", "c_spin"];
    record(&scratch, "./crossing-go callback").assert_chain(&chain, 0.5);
    let stacks = record(&scratch, "./crossing-go grow");
    assert!(stacks.share(&["main.descend", "runtime.morestack", "runtime.copystack"]) > 0.2);
    record(&scratch, "./crossing-go clock").assert_chain(&["main.outer", "main.clock", "time.Now"], 0.3);
    record(&scratch, "./crossing-go collect");
    assert_eq!(rows(&scratch, "", "[garbage collector threads]").len(), 1);
}

#[test]
fn ocaml_stacks_join_c_in_both_directions() {
    let scratch = built("crossing.ml");
    let chain = ["main", "Crossing.outer", "Crossing.via_relay", "ml_relay", "Crossing.back", "c_spin"];
    record(&scratch, "./crossing-ml callback").assert_chain(&chain, 0.5);
    assert_line(&scratch, "Crossing.back", "crossing.ml", 9);
    record(&scratch, "./crossing-ml collect");
    assert!(gc_share(&scratch, "Crossing.litter") > 0.4);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn frames_that_unwind_information_fails_on_are_measured_from_their_code() {
    let scratch = Scratch::new();
    scratch.workload("odd_frames.c");
    scratch.unchanged("emberprof record", "./odd_frames");
    scratch.stacks().assert_chain(&["main", "pusher"], 0.8);
    record_wait(&scratch, "./odd_frames wait").assert_chain(&["main", "serve", "epoll_wait"], 1.0);
}
