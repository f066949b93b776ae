//! The tasks of each runtime, in whichever version comes first on the path.

use serde_json::Value;

use crate::support::Scratch;
use crate::waiting::{Running, groups_in, share};

fn with(source: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.copy(&format!("tests/workloads/{source}"));
    scratch
}

fn count(dump: &Value, functions: &[&str]) -> u64 {
    groups_in(dump, functions).iter().map(|group| group["count"].as_u64().unwrap()).sum()
}

#[test]
fn python_tasks_have_their_await_chains_while_suspended() {
    let scratch = with("tasks.py");
    scratch.run("emberprof record -q --wall --tasks -- python3 tasks.py");
    let stacks = scratch.stacks();
    let slow = stacks.share(&["main", "handler", "slow_query", "sleep"]);
    assert!(slow > 0.5 && slow > 4.0 * stacks.share(&["handler", "fast_cache"]), "{stacks:?}");
    // Twenty tasks sleep there twelve times for 0.2 s.
    let seconds = stacks.share(&["slow_query"]) * stacks.total() as f64 / 1e9;
    assert!(seconds > 0.6 * 48.0, "{seconds} s");
    assert!(share(&scratch, "--by task --focus '^handler$'", "Task-") > 0.99);
    assert!(share(&scratch, "--by thread --focus '^slow_query$'", "[suspended tasks]") > 0.9);
    assert!(scratch.run("emberprof export --format chrome").contains(r#"{"name":"Task-21"}"#));
}

#[test]
fn go_has_every_goroutine_with_its_reason() {
    let scratch = Scratch::new();
    scratch.workload("tasks.go");
    let program = Running::start(&scratch, "./tasks-go");
    let dump = program.dump_once(&scratch, |dump| {
        count(dump, &["leaked", "accept", "gopark"]) == 3000 && count(dump, &["request", "gopark"]) == 5
    });
    assert_eq!(groups_in(&dump, &["leaked"])[0]["wait"], "chan receive");
    let waiters = groups_in(&dump, &["request"])[0];
    assert_eq!((&waiters["lock"], &waiters["owner"]), (&"main.cacheLock".into(), &Value::Null));
    assert!(waiters["tasks"][0].as_str().unwrap().starts_with("goroutine "));
}

#[test]
fn erlang_processes_have_their_names() {
    let scratch = with("tasks.erl");
    scratch.run("erlc tasks.erl && emberprof record -q -- erl -noshell -s tasks main -s erlang halt");
    let hot = share(&scratch, "--by task --focus tasks:work --label task", "hot_one");
    assert!((0.8..0.97).contains(&hot), "{hot}");
    let program = Running::start(&scratch, "erl -noshell -eval 'io:get_line(\"\"), halt()'");
    let has_server = |group: &&Value| group["tasks"][0] == "code_server" && group["wait"] == "receive";
    program.dump_once(&scratch, |dump| groups_in(dump, &["loop"]).iter().any(has_server));
}

#[test]
fn haskell_threads_are_listed() {
    let scratch = with("Tasks.hs");
    scratch.run("ghc -v0 -O -g -o tasks-hs Tasks.hs");
    let is_the_twenty = |group: &&Value| group["count"] == 20 && group["wait"] == "MVar";
    let program = Running::start(&scratch, "./tasks-hs");
    program.dump_once(&scratch, |dump| groups_in(dump, &["waiting"]).iter().any(is_the_twenty));
}

#[test]
fn node_shows_what_awaits_the_running_function() {
    let scratch = with("tasks.js");
    scratch.run("emberprof record -q --tasks -- node tasks.js");
    let stacks = scratch.stacks();
    let [upload, login] =
        ["upload", "login"].map(|it| stacks.share(&[it, "parse", "crunch"]) / stacks.share(&["crunch"]));
    assert!(upload + login > 0.8 && (1.8..5.0).contains(&(upload / login)), "{upload} and {login}");
}

#[test]
#[ignore = "it needs JDK 21 or later, with which scripts/newer-runtimes runs it"]
fn virtual_threads_have_their_whole_stacks() {
    let scratch = with("Virtual.java");
    scratch.run("javac Virtual.java && emberprof record -q -- java Virtual");
    scratch.stacks().assert_chain(&["Virtual.outer", "Virtual.middle", "Virtual.inner", "Virtual.hot"], 0.3);
}
