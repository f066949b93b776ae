//! What threads wait for: run queues, locks and their holders, and `dump`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{Folded, Scratch, is_called};

const WALL: &str = "emberprof record -q --wall";

/// A program that runs until this is dropped, since it ends with its standard input.
pub struct Running(Child);

impl Running {
    pub fn start(scratch: &Scratch, command: &str) -> Self {
        let mut command = scratch.command(&format!("exec {command}"));
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// The first dump in which the program has come far enough.
    pub fn dump_once(&self, scratch: &Scratch, is_ready: impl Fn(&Value) -> bool) -> Value {
        let mut last = String::new();
        for _ in 0..200 {
            let outcome = scratch.attempt(&format!("sleep 0.1; emberprof dump --json -p {}", self.0.id()));
            match serde_json::from_str(&outcome.stdout) {
                Ok(dump) if is_ready(&dump) => return dump,
                _ => last = outcome.stdout + &outcome.stderr,
            }
        }
        panic!("the last dump was {last}");
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// The groups of a dump that have these functions.
pub fn groups_in<'a>(dump: &'a Value, functions: &[&str]) -> Vec<&'a Value> {
    let has = |group: &Value, name: &str| {
        group["frames"].as_array().unwrap().iter().any(|frame| is_called(frame["function"].as_str().unwrap(), name))
    };
    dump["stacks"].as_array().unwrap().iter().filter(|group| functions.iter().all(|name| has(group, name))).collect()
}

/// The part of a report's total that is in the rows whose names have this text.
pub fn share(scratch: &Scratch, flags: &str, text: &str) -> f64 {
    let report = scratch.json(&format!("emberprof report --json {flags}"));
    let rows =
        report["functions"].as_array().unwrap().iter().filter(|row| row["name"].as_str().unwrap().contains(text));
    rows.map(|row| row["total"].as_f64().unwrap()).sum::<f64>() / report["total"].as_f64().unwrap()
}

fn assert_share(scratch: &Scratch, flags: &str, text: &str, least: f64) {
    let table = || scratch.run(&format!("emberprof report -n 20 {flags}"));
    assert!(share(scratch, flags, text) >= least, "too little for `{text}` with {flags}:\n{}", table());
}

#[test]
fn each_wait_has_its_cause_and_a_deadlock_its_cycle() {
    let scratch = Scratch::new();
    scratch.workload("stuck.c");
    scratch.workload("deny_perf.c");
    let mut program = Running::start(&scratch, "./stuck");
    let pid = program.0.id();
    let port = BufReader::new(program.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let dump = program.dump_once(&scratch, |dump| {
        let waiting = groups_in(dump, &["wait_for"]).into_iter().filter(|group| group["state"] == "blocked");
        waiting.count() == 12 && dump["deadlocks"] != json!([])
    });
    let of = |name: &str| {
        *groups_in(&dump, &["wait_for"]).iter().find(|group| group["threads"][0]["name"] == name).expect(name)
    };
    for kind in ["pipe", "socket", "connection", "sleep", "child", "condition"] {
        assert_eq!(of(kind)["wait"], kind);
    }
    assert_eq!(of("socket")["peer"], format!("127.0.0.1:{port}"));
    for (thread, lock, owner) in [
        ("left", "second", json!("right")),
        ("right", "first", json!("left")),
        ("heap", " in wait_for", json!("stuck")),
        ("reader", "table_lock", json!("stuck")),
        ("writer", "shared_lock", Value::Null),
        ("flock", "/lockfile", Value::Null),
    ] {
        assert!(of(thread)["lock"].as_str().unwrap().ends_with(lock), "{}", of(thread));
        assert_eq!(of(thread)["owner"]["name"], owner, "{thread}");
    }
    let cycles = dump["deadlocks"].as_array().unwrap();
    assert_eq!((cycles.len(), cycles[0].as_array().unwrap().len()), (1, 2));
    assert!(scratch.run(&format!("emberprof dump -p {pid}")).contains("waits for second, held by right"));

    for prefix in ["", "./deny_perf"] {
        // On a loaded machine a short recording can end before it has read them all.
        let is_whole = |seconds: &f64| {
            scratch.run(&format!("{prefix} {WALL} --duration {seconds} -p {pid}"));
            share(&scratch, "--by peer --thread '^socket$'", &port) > 0.9
                && share(&scratch, "--holders --thread '^reader$'", "main") > 0.9
        };
        assert!([0.3, 1.0, 4.0].iter().any(is_whole), "{}", scratch.run("emberprof report --by wait"));
        assert_share(&scratch, "--holders --thread '^writer$'", "[owner unknown]", 1.0);
    }
}

#[test]
fn a_wait_for_a_mutex_is_charged_to_what_its_owner_did() {
    let scratch = Scratch::new();
    scratch.workload("locks.c");
    let summary = scratch.refused("emberprof record --wall -- ./locks", 0);
    assert!(summary.contains("idle thread"), "{summary}");
    assert_share(&scratch, "--by lock --focus '^request$' --state blocked", "cache_lock", 0.85);
    assert_share(&scratch, "--holders --focus '^request$'", "evict", 0.75);
    assert!(share(&scratch, "--holders --focus '^request$'", "innocent") < 0.15);

    let by_lock = Folded::parse(&scratch.run("emberprof export --format folded --by lock"));
    assert!(by_lock.share(&["cache_lock", "request"]) > 0.05);
    assert!(scratch.run("emberprof export --format chrome").contains("\"[lock cache_lock]\""));
    let firefox = scratch.json("emberprof export --format firefox");
    let marks_the_lock = |thread: &&Value| {
        let mut names = thread["markers"]["name"].as_array().unwrap().iter();
        names.any(|name| thread["stringArray"][name.as_u64().unwrap() as usize] == "blocked: lock cache_lock")
    };
    assert!(firefox["threads"].as_array().unwrap().iter().filter(marks_the_lock).count() >= 4);
}

#[test]
fn time_in_the_run_queue_after_a_wakeup_is_not_blocked_time() {
    let scratch = Scratch::new();
    scratch.workload("woken.c");
    let truth: f64 = scratch.run(&format!("{WALL} -- ./woken")).trim().parse().unwrap();
    let queued = scratch.json("emberprof report --json --state queued --thread '^woken$'")["total"].as_f64().unwrap();
    assert!((0.7..1.3).contains(&(queued / truth)), "{queued} ns, and the scheduler says {truth}");
}

#[test]
fn a_lock_that_records_no_owner_is_given_none() {
    let scratch = Scratch::new();
    scratch.workload("locks.rs");
    scratch.run(&format!("{WALL} -- ./locks-rs"));
    assert_share(&scratch, "--by lock --focus request --state blocked", "locks::CACHE", 0.9);
    assert_share(&scratch, "--holders", "[owner unknown]", 0.9);
}

#[test]
fn python_has_its_locks_its_threads_names_and_the_holder_of_the_gil() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/locks.py");
    scratch.run(&format!("{WALL} -- python3 locks.py"));
    assert_share(&scratch, "--by lock --focus '^Cache.get$' --thread ^worker-1$ --state blocked", "Cache.lock", 0.7);
    assert_share(&scratch, "--holders --label lock=GIL --focus '^polite$'", "hog", 0.5);
}

#[test]
fn java_monitors_have_their_holders() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/Monitors.java");
    scratch.run(&format!("javac -J-XX:TieredStopAtLevel=1 Monitors.java && {WALL} -- java Monitors"));
    assert_share(&scratch, "--by lock --focus Monitors.request --state blocked", "in Monitors.request", 0.8);
    assert_share(&scratch, "--holders --focus Monitors.request", "Monitors.evict", 0.7);
}

#[test]
fn a_dump_of_no_process_says_so() {
    let said = Scratch::new().refused("emberprof dump -p 4194305", 1);
    assert!(said.contains("4194305"), "{said}");
}
