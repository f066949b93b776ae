//! At default settings, `record` agrees with a program's own clock, and the program does not notice it.

use serde_json::Value;

use crate::support::Scratch;

const RECORD: &str = "emberprof record -q";
/// `confine` denies perf events for `e`, ptrace for `p`, and `process_vm_readv` for `v`.
const DENIED: &str = "./confine e emberprof record -q";

fn with(workloads: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    ["confine.c"].iter().chain(workloads).for_each(|name| scratch.workload(name));
    scratch
}

/// Requires that `first` has the share of `first` and `second` which the command prints.
#[track_caller]
fn assert_halves(scratch: &Scratch, command: &str, margin: f64) {
    let truth: f64 = scratch.run(command).trim().parse().unwrap();
    let stacks = scratch.stacks();
    let [first, second] = ["first", "second"].map(|name| stacks.share(&[name]));
    assert!((first / (first + second) - truth).abs() < margin, "{command}: {first} and {second}, not {truth}");
}

#[test]
fn a_deep_program_that_sleeps_between_bursts_has_true_shares_without_ptrace() {
    assert_halves(&with(&["halves.c"]), &format!("./confine p {RECORD} -- ./halves 200"), 0.05);
}

#[test]
fn so_has_an_interpreted_one_without_process_vm_readv() {
    let scratch = with(&[]);
    scratch.copy("tests/workloads/halves.py");
    assert_halves(&scratch, &format!("./confine pv {RECORD} -- python3 halves.py"), 0.05);
}

#[test]
fn so_has_one_where_perf_events_are_denied() {
    assert_halves(&with(&["halves.c"]), &format!("{DENIED} -- ./halves 1"), 0.06);
}

#[test]
fn a_thread_that_waits_its_turn_gets_no_time_for_that_where_perf_events_are_denied() {
    let scratch = with(&["requests.c"]);
    let rivals: Vec<_> = (0..4).map(|_| scratch.start("while :; do :; done")).collect();
    let outcome = scratch.attempt(&format!("{DENIED} -- ./requests 600"));
    rivals.into_iter().for_each(|mut rival| drop(rival.kill().and_then(|()| rival.wait())));
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    scratch.stacks().assert_chain(&["main", "working"], 0.85);
}

#[test]
fn brief_threads_have_true_shares_and_each_its_measured_time() {
    let scratch = with(&["brief.c"]);
    for mode in ["--wall", ""] {
        scratch.run(&format!("{RECORD} {mode} -- ./brief"));
        let info = scratch.json("emberprof info --json");
        let threads = info["threads"].as_array().unwrap();
        let has_its_time = |thread: &&Value| thread["cpu_time"].as_u64() >= Some(1_400_000);
        assert_eq!((threads.len(), threads.iter().filter(has_its_time).count()), (1001, 1001), "{mode}");
    }
    let stacks = scratch.stacks();
    assert!((stacks.share(&["first"]) - 0.5).abs() < 0.06 && stacks.total() > 1_100_000_000, "{stacks:?}");
}

#[test]
fn a_range_inside_a_sleep_holds_that_much_of_it() {
    let scratch = with(&["naps.c"]);
    scratch.run(&format!("./confine p {RECORD} --wall -- ./naps"));
    let asleep =
        |range: &str| scratch.json(&format!("emberprof report --json --focus napping {range}"))["total"].clone();
    // Each of the four sleeps lasts 400 ms and begins 200 ms after the last, so some 100 ms lie wholly inside the first.
    let parts: Vec<_> =
        (2..12).map(|tenth| asleep(&format!("--time {}ms..{}ms", tenth * 100, tenth * 100 + 100))).collect();
    assert!(parts.contains(&100_000_000.into()), "{parts:?}");
    assert!((1_600_000_000..1_900_000_000).contains(&asleep("").as_u64().unwrap()));
}

#[test]
fn an_ignored_signal_wakes_no_other_thread() {
    let scratch = with(&["bystander.c"]);
    for mode in ["", "--wall"] {
        assert_eq!(scratch.run(&format!("{RECORD} {mode} -- ./bystander")), "interrupted 0\n");
    }
    // Holds stop once the wait and the first child have been seen, which is not before the very first of them.
    let denied = scratch.run(&format!("{DENIED} -- ./bystander"));
    assert!(denied.trim_start_matches("interrupted ").trim().parse::<u32>().unwrap() <= 15, "{denied}");
    assert!(scratch.run("emberprof info").contains("kept starting children"));
}

#[test]
fn a_sanitized_program_can_trace_itself_at_its_exit() {
    let scratch = with(&["sanitized.c"]);
    for recorder in [RECORD, DENIED] {
        assert_eq!(
            scratch.run(&format!("for run in $(seq 25); do {recorder} -- ./sanitized; done")),
            "done\n".repeat(25)
        );
    }
}

#[test]
fn a_daemon_stays_readable_and_has_its_place_among_the_processes() {
    let scratch = with(&["daemon.c"]);
    for recorder in [DENIED, RECORD] {
        scratch.run(&format!("{recorder} -- ./daemon 'an argument'"));
        scratch.stacks().assert_chain(&["main", "serve", "grind"], 0.8);
    }
    let info = scratch.json("emberprof info --json");
    let [first, _, daemon] = &info["processes"].as_array().unwrap()[..] else { panic!("{info}") };
    assert_eq!((&first["exit_status"], &daemon["parent"]), (&0.into(), &1.into()));
    assert_eq!(daemon["arguments"], serde_json::json!(["./daemon", "an argument"]));
    assert!(daemon["cpu_time"].as_u64() >= Some(480_000_000), "{daemon}");
}

#[test]
fn few_descriptors_are_no_reason_to_stop_the_program() {
    let scratch = with(&["shares.c"]);
    scratch.run(&format!("ulimit -n $((24 + 5 * $(nproc --all))); ./confine p {RECORD} -- ./shares 0 3 60"));
    scratch.stacks().assert_chain(&["main", "descend", "deep"], 0.8);
}
