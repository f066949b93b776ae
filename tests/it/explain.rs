//! What `explain` and the closing summary say of real programs.

use serde_json::Value;

use crate::support::Scratch;

/// The findings of `explain` with these arguments. Each one's command must run, and show its function.
fn findings(scratch: &Scratch, arguments: &str) -> Vec<Value> {
    let findings =
        scratch.json(&format!("emberprof explain --json {arguments}"))["findings"].as_array().unwrap().clone();
    for finding in &findings {
        let shown = scratch.run(finding["command"].as_str().unwrap());
        let names_code = ["hot", "lock", "wait", "scalar-loop"].contains(&finding["kind"].as_str().unwrap());
        assert!(!names_code || shown.contains(finding["function"].as_str().unwrap_or_default()), "{finding}: {shown}");
    }
    findings
}

/// The function of each finding of one kind.
fn functions<'a>(findings: &'a [Value], kind: &str) -> Vec<&'a str> {
    findings.iter().filter(|it| it["kind"] == kind).map(|it| it["function"].as_str().unwrap_or_default()).collect()
}

#[test]
fn of_two_hot_loops_only_the_scalar_one_is_reported_as_such() {
    let scratch = Scratch::new();
    scratch.workload("vectors.c");
    scratch.run("emberprof record -q -o 'a b.data' -- ./vectors");
    let found = findings(&scratch, "'a b.data' --process vectors");
    assert_eq!((functions(&found, "hot").len(), functions(&found, "scalar-loop")), (2, vec!["narrow"]), "{found:?}");
    assert!(found[0]["command"].as_str().unwrap().ends_with(" --process=vectors 'a b.data'"), "{found:?}");
}

#[test]
fn a_lock_leads_to_its_holder() {
    let scratch = Scratch::new();
    scratch.workload("locks.c");
    scratch.run("emberprof record -q --wall -- ./locks");
    let found = findings(&scratch, "");
    assert_eq!(functions(&found, "lock").first(), Some(&"evict"), "{found:?}");
}

#[test]
fn a_leak_is_told_from_a_larger_cache() {
    let scratch = Scratch::new();
    scratch.workload("growth.c");
    scratch.run("emberprof record -q --alloc -- ./growth");
    let found = findings(&scratch, "");
    assert_eq!((functions(&found, "growth"), functions(&found, "plateau")), (vec!["leak"], vec!["cache"]), "{found:?}");
    assert_eq!((&found[0]["kind"], &found[0]["line"]), (&"growth".into(), &14.into()));
}

#[test]
fn a_script_that_only_calls_libraries_leads_its_summary() {
    let scratch = Scratch::new();
    let script = "import json, time
def reload(rows):
    return json.loads(json.dumps(rows))
rows = [{'id': n, 'name': str(n)} for n in range(2000)]
while time.process_time() < 1:
    reload(rows)
";
    scratch.write("app.py", script);
    let summary = scratch.attempt("emberprof record -- /usr/bin/python3 app.py").stderr;
    assert!(summary.contains("1. `reload` (app.py:3) takes"), "{summary}");
    let first_row = summary.lines().skip_while(|line| !line.starts_with("your code")).nth(1);
    assert!(first_row.is_some_and(|row| row.contains("app.py:3") && row.ends_with("reload")), "{summary}");
}

#[test]
fn a_build_has_its_tree_its_chain_and_its_slowest_file() {
    let scratch = Scratch::new();
    let function = |at| format!("int f{at}(int *p, int n) {{ int s = 0; while (n--) s += p[n] * {at}; return s; }}\n");
    scratch.write("heavy.c", (0..100).map(function).collect::<String>());
    scratch.write("light.c", function(1));
    scratch.write("Makefile", "CFLAGS = -O3\nall.a: light.o heavy.o\n\tar rc $@ $^\n");
    let summary = scratch.attempt("emberprof record -- make -s -j2").stderr;
    let first_row = summary.lines().skip_while(|line| !line.ends_with("Process")).nth(1);
    assert!(first_row.is_some_and(|row| row.contains("cc1") && row.contains("heavy.c")), "{summary}");
    let found = findings(&scratch, "");
    let text = |kind: &str| found.iter().find(|it| it["kind"] == kind).and_then(|it| it["text"].as_str()).unwrap();
    assert!(text("chain").contains("heavy.c") && text("process").contains("heavy.c"), "{found:?}");

    let tree = scratch.json("emberprof report --processes --json");
    let is_it = |name: &Value| name.as_str().is_some_and(|name| name.starts_with("cc1") && name.contains("heavy.c"));
    let line = tree["processes"].as_array().unwrap().iter().find(|line| is_it(&line["name"])).unwrap();
    assert!(line["depth"] == 2 && line["chain"].is_u64(), "{tree}");

    let trace = scratch.json("emberprof export --format chrome");
    let events = trace["traceEvents"].as_array().unwrap();
    let slice = events.iter().find(|event| event["ph"] == "X" && is_it(&event["name"])).unwrap();
    let lane = events.iter().find(|event| event["name"] == "thread_name" && event["tid"] == slice["tid"]).unwrap();
    assert!(lane["args"]["name"].as_str().unwrap().contains("the chain that"), "{lane}");
}
