//! The kernel's share, and several targets. Cgroups and whole machines are recorded only by `scripts/test-machine`.

use crate::support::Scratch;

#[test]
fn time_in_the_kernel_has_a_frame_of_its_own_and_the_total_is_whole() {
    let scratch = Scratch::new();
    scratch.workload("copying.c");
    let truth: f64 = scratch.run("emberprof record -q -- ./copying").trim().parse().unwrap();
    let stacks = scratch.stacks();
    assert!((stacks.share(&["[kernel]"]) - truth).abs() < 0.06, "{truth}: {stacks:?}");
    assert!((stacks.share(&["computing"]) + truth - 1.0).abs() < 0.06, "{truth}: {stacks:?}");
    let measured = scratch.json("emberprof info --json")["cpu_time"].as_f64().unwrap();
    assert!((stacks.total() as f64 / measured - 1.0).abs() < 0.06, "{measured}: {stacks:?}");
}

#[test]
fn kernel_functions_stand_on_the_users_stack_or_the_message_names_the_privilege() {
    let scratch = Scratch::new();
    scratch.workload("copying.c");
    let recorded = scratch.attempt("emberprof record -q --kernel -- ./copying");
    if rustix::process::geteuid().is_root() {
        scratch.stacks().assert_chain(&["work", "read", "vfs_read"], 0.4);
    } else {
        assert!(recorded.status == 0 || recorded.stderr.contains("CAP_PERFMON"), "{}", recorded.stderr);
    }
}

#[test]
fn several_processes_are_recorded_until_the_last_has_ended() {
    let scratch = Scratch::new();
    ["shares.c", "confine.c"].iter().for_each(|name| scratch.workload(name));
    let gated = "sh -c 'until [ -e emberprof.data ]; do sleep 0.02; done; exec $0'";
    for recorder in ["emberprof", "./confine e emberprof"] {
        scratch.run(&format!(
            "rm -f emberprof.data; {gated} './shares 3 0 20' & one=$!; {gated} './shares 0 3 60' & other=$!
            {recorder} record -q -p $one,$other,$one"
        ));
        let stacks = scratch.stacks();
        let [shallow, deep] = ["shallow", "deep"].map(|name| stacks.share(&["main", name]));
        assert!((shallow / (shallow + deep) - 0.25).abs() < 0.12, "{recorder}: {stacks:?}");
    }
}

#[test]
fn what_a_mode_cannot_take_is_refused_by_name() {
    let scratch = Scratch::new();
    scratch.workload("confine.c");
    for (flags, status, cause) in [
        ("record --all", 1, "CAP_"),
        ("record --cgroup .", 1, "is no cgroup"),
        ("record --wall --all", 1, "process ids with -p"),
        ("record --alloc --all", 1, "one process id"),
        ("trace -p $$,$$", 1, "one process id"),
        ("record -p 1,x", 2, "pgrep -d,"),
    ] {
        let said = scratch.refused(&format!("./confine e emberprof {}", flags.replacen(' ', " -q ", 1)), status);
        assert!(said.contains(cause), "{flags}: {said}");
    }
}

#[test]
fn a_title_that_is_shorter_than_the_arguments_has_no_empty_words() {
    let scratch = Scratch::new();
    let script = "process.title = 'server'; fs.writeFileSync('ready', ''); while (!fs.existsSync('stop'));";
    let server = crate::tracing::start(&scratch, &format!("exec node -e \"{script}\""));
    scratch.run(&format!("emberprof record -q --duration 0.1 -p {}", server.id()));
    crate::tracing::finish(&scratch, server);
    assert_eq!(scratch.run("emberprof report | head -n 1").split(" (").next().unwrap().trim(), "server");
}
