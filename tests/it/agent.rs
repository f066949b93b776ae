//! The agent: its folder, and what it pushes to a store on loopback.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Child;

use serde_json::Value;

use crate::support::{Folded, Scratch};

const AGENT: &str = "emberprof agent --dir kept --interval 0.25 -F 199";
/// It ignores all but its first three arguments.
const WORK: &str = "-- ./shares 3 0 100 secret-argument >/dev/null";

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    scratch
}

fn total(scratch: &Scratch, arguments: &str) -> u64 {
    scratch.json(&format!("emberprof report --json {arguments}"))["total"].as_u64().unwrap()
}

struct Store {
    process: Child,
    url: String,
}

impl Store {
    fn start(scratch: &Scratch) -> Self {
        scratch.copy("tests/workloads/receiver.py");
        let mut process = scratch.start(r#"exec "${PERFETTO_PYTHON:-python3}" receiver.py"#);
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let port = lines.next().expect("the receiver needs opentelemetry-proto, which scripts/test installs").unwrap();
        Self { process, url: format!("http://127.0.0.1:{port}") }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

fn taken(scratch: &Scratch) -> Vec<Value> {
    scratch.run("touch taken; cat taken").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_interval_is_pushed_once_across_refusals_and_restarts() {
    let scratch = scratch();
    let store = Store::start(&scratch);
    let push = format!("--push otlp={}", store.url);
    let refused = scratch.attempt(&format!("EMBERPROF_PUSH_TOKEN=wrong-token {AGENT} {push} {WORK}"));
    assert!(refused.status == 0 && refused.stderr.contains("401") && taken(&scratch).is_empty(), "{}", refused.stderr);
    assert!(!refused.stderr.contains("wrong-token"));
    scratch.write("token", "\u{feff}sesame\r\n");
    for _ in 0..2 {
        scratch.run(&format!("{AGENT} {push} --token-file token {WORK}"));
    }
    let requests = taken(&scratch);
    let starts: BTreeSet<_> = requests.iter().map(|request| request["start"].as_u64()).collect();
    assert!(starts.len() == requests.len() && starts.len() >= 3);
    let stacks = Folded::parse(&String::from_iter(requests.iter().filter_map(|request| request["folded"].as_str())));
    assert_eq!(stacks.total(), total(&scratch, "kept"));
    stacks.assert_chain(&["main", "shallow", "mix"], 0.8);
    let labels = &requests[1]["labels"];
    assert_eq!(labels["service.name"], "shares");
    assert_eq!(labels["host.name"], scratch.run("uname -n").trim());
    assert!(requests.iter().all(|request| !request.to_string().contains("secret-argument")));
}

#[test]
fn pyroscope_and_parca_get_pprof_and_arguments_only_if_asked() {
    for (protocol, label, value) in [("pyroscope", "name", "shop{host="), ("parca", "service_name", "shop")] {
        let scratch = scratch();
        let store = Store::start(&scratch);
        let agent = format!("EMBERPROF_PUSH_TOKEN=sesame {AGENT} --push {protocol}={} --service shop", store.url);
        scratch.run(&format!("{agent} --interval 1h {WORK}").replace("--interval 0.25", ""));
        let [request] = &taken(&scratch)[..] else { panic!("not one request") };
        assert!(request["labels"][label].as_str().unwrap().starts_with(value), "{}", request["labels"]);
        assert!(!request.to_string().contains("secret-argument"));
        assert_eq!(total(&scratch, "last.pprof"), total(&scratch, "kept"));
        scratch.run(&format!("{agent} --push-arguments {WORK}"));
        assert!(taken(&scratch)[1]["labels"].to_string().contains("secret-argument"));
    }
}

#[test]
fn a_password_in_the_url_is_refused_and_not_repeated() {
    let said =
        Scratch::new().refused("emberprof agent --dir kept --push otlp=http://me:hunter2@127.0.0.1:1 -- true", 2);
    assert!(said.contains("--token-file") && !said.contains("hunter2"), "{said}");
}

#[test]
fn readers_take_a_stretch_of_the_clock_from_the_folder() {
    let scratch = scratch();
    scratch.run(&format!(
        "{AGENT} -- sh -c './shares 3 0 30; sleep 0.1; date +%T.%N > noon; sleep 0.1; ./shares 0 3 30; true'"
    ));
    let stacks = |range: &str| Folded::parse(&scratch.run(&format!("emberprof export --format folded kept {range}")));
    let noon = scratch.run("cat noon");
    let before = stacks(&format!("--time -10min..{}", noon.trim()));
    let after = stacks(&format!("--time {}..", noon.trim()));
    assert!(before.share(&["shallow"]) > 0.5 && before.share(&["deep"]) == 0.0, "{before:?}");
    assert!(after.share(&["deep"]) > 0.5 && after.share(&["shallow"]) == 0.0, "{after:?}");
    assert!((before.total() + after.total()).abs_diff(stacks("").total()) < 100);
    assert!(scratch.refused("emberprof report kept --time -2h..-1h", 1).contains("its intervals start from"));
    assert!(scratch.refused("emberprof report kept --time 1s..2s", 1).contains("by the clock"));
}

#[test]
fn the_folder_keeps_within_its_limits_and_other_files_stay() {
    let scratch = scratch();
    let intervals = || scratch.run("ls kept/0*.data").lines().count();
    scratch.run("mkdir kept; echo mine > kept/notes.data; emberprof agent --dir kept --interval 0.1 -- sleep 1");
    assert!(intervals() >= 3);
    scratch.run("emberprof agent --dir kept --max-size 1 -- true");
    assert_eq!((intervals(), scratch.run("cat kept/notes.data").as_str()), (2, "mine\n"));
    scratch.run("emberprof agent --dir kept --interval 0.2 --max-age 0.5 -- sleep 3");
    assert_eq!(scratch.run("ls kept | grep -c '^00000001-' || true"), "0\n");
}

#[test]
fn a_killed_agent_leaves_a_folder_that_reads_and_that_only_one_agent_takes_up() {
    let scratch = scratch();
    let mut program = scratch.start("exec ./shares 3 0 100000");
    let mut agent = scratch.start(&format!("exec {AGENT} -p {}", program.id()));
    scratch.run("until ls kept/00000003-*; do sleep 0.05; done");
    let second = scratch.attempt(&format!("{AGENT} -- true"));
    let meanwhile = scratch.attempt("emberprof report kept");
    [&mut agent, &mut program].into_iter().for_each(|child| drop(child.kill().and_then(|()| child.wait())));
    assert!(second.status == 1 && second.stderr.contains("another agent"), "{}", second.stderr);
    assert!(meanwhile.stdout.contains("mix") && !meanwhile.stderr.contains("cut short"), "{}", meanwhile.stderr);
    let before = total(&scratch, "kept");
    scratch.run(&format!(": > kept/00000900-2026-01-01T00:00:00Z.data; {AGENT} {WORK}; ls kept/00000901-*"));
    assert!(total(&scratch, "kept") > before);
}
