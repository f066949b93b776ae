//! Recordings of a cgroup and of everything. They need a machine of their own, which `scripts/test-machine` emulates.

use crate::support::{Scratch, is_emulated};

fn on_own_machine() -> Scratch {
    assert!(is_emulated(), "only scripts/test-machine may run this test");
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    scratch
}

/// Records with `flags` while `shallow` runs from before the start, and `deep` in a process that starts after it.
/// Each of the two shells first runs `prelude`.
fn record_old_and_new(scratch: &Scratch, flags: &str, prelude: &str) {
    scratch.run(&format!(
        "sh -c '{prelude}; exec ./shares 1 0 1000000' & old=$!
        trap 'kill $old' EXIT
        emberprof record -q -F 99 {flags} & recorder=$!
        until emberprof report 2>&1 | grep -q shallow; do kill -0 $recorder || exit; sleep 0.2; done
        sh -c '{prelude}; exec ./shares 0 3 40' && kill $recorder && wait $recorder"
    ));
    let stacks = scratch.stacks();
    stacks.assert_chain(&["main", "shallow"], 0.02);
    assert!(stacks.share(&["descend", "deep"]) > 0.005, "{:.3}", stacks.share(&["deep"]));
}

#[test]
#[ignore = "needs a machine of its own"]
fn a_whole_machine_has_its_old_and_new_processes() {
    record_old_and_new(&on_own_machine(), "--all", "true");
}

#[test]
#[ignore = "needs a machine of its own"]
fn a_cgroup_has_its_old_and_new_processes_and_no_others() {
    let scratch = on_own_machine();
    scratch.run("mkdir -p /sys/fs/cgroup/service/worker && cp shares outsider");
    let mut outsider = scratch.start("exec ./outsider 1 0 1000000");
    record_old_and_new(
        &scratch,
        "--cgroup /sys/fs/cgroup/service",
        "echo $$ >/sys/fs/cgroup/service/worker/cgroup.procs",
    );
    outsider.kill().and_then(|()| outsider.wait()).unwrap();
    let processes = scratch.json("emberprof info --json")["processes"].to_string();
    assert!(processes.contains("shares") && !processes.contains("outsider"), "{processes}");
}
