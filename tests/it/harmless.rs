//! The hooks of `trace` and `record --alloc` get no program killed, and take nothing from it.

use crate::support::{Outcome, Scratch};
use crate::tracing::{finish, start, with};

const RECORDERS: [&str; 2] = ["trace", "record --alloc"];

/// A prefix that runs a command in the scratch folder as a user who is not root, with `./emberprof` there.
fn unprivileged(scratch: &Scratch) -> &'static str {
    scratch.run("chmod 777 . && cp $(which emberprof) .");
    if is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "env" }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn assert_unchanged(scratch: &Scratch, command: &str) {
    RECORDERS.iter().for_each(|recorder| scratch.unchanged(&format!("emberprof {recorder}"), command));
}

#[test]
fn no_tracer_is_there_to_be_noticed() {
    let scratch = with("sanitized.c");
    assert_unchanged(&scratch, "./sanitized");
    assert_unchanged(&scratch, "sh -c 'grep TracerPid /proc/self/status /proc/$$/status -h'");
    scratch
        .write("status.c", r#"int system(); int main(void) { return system("grep TracerPid /proc/$PPID/status"); }"#);
    for compiler in ["gcc -static -s", "musl-gcc", "musl-gcc -static"] {
        scratch.run(&format!("{compiler} -o status status.c"));
        assert_unchanged(&scratch, "./status");
    }
}

#[test]
fn a_signal_that_is_ignored_does_not_prolong_a_wait() {
    let scratch = Scratch::new();
    // A wait that starts afresh at each signal never ends, and the child then kills its parent.
    scratch.write(
        "limit.c",
        r#"#include <signal.h>
        #include <sys/epoll.h>
        #include <unistd.h>
        int main(void) {
            pid_t parent = getpid(), child = fork();
            if (!child) { for (int i = 0; i < 3000; i++) kill(parent, SIGWINCH), usleep(10000); kill(parent, SIGKILL); return 0; }
            int result = epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 300);
            return kill(child, SIGKILL), result;
        }"#,
    );
    scratch.run("gcc -o limit limit.c");
    RECORDERS.iter().for_each(|recorder| _ = scratch.run(&format!("emberprof {recorder} -q -- ./limit")));
}

#[test]
fn a_filter_that_comes_later_is_kept_to() {
    let scratch = with("late_seccomp.c");
    assert_unchanged(&scratch, "./late_seccomp");
    assert_eq!(scratch.json("emberprof info --json")["heap"]["allocations"], 1_000_001);
}

#[test]
fn a_program_that_closes_itself_off_is_still_counted() {
    let scratch = with("guarded.c");
    let user = unprivileged(&scratch);
    // Root in a container may not trace other users' processes.
    let contained = if is_root() { "setpriv --bounding-set -sys_ptrace" } else { "env" };
    for (prefix, way) in [
        (user, "all-threads"),
        (user, "no-sharing"),
        (user, "strict"),
        (user, "undumpable"),
        (user, "debugger"),
        (contained, "other-user"),
    ] {
        let alone = scratch.attempt(&format!("{prefix} ./guarded {way}"));
        for recorder in ["record --alloc", "trace -A step@arg1/s"] {
            let found = scratch.attempt(&format!("{prefix} ./emberprof {recorder} -q -- ./guarded {way}"));
            assert_eq!((found.status, &found.stdout), (alone.status, &alone.stdout), "{recorder}, {way}: {found:?}");
        }
        assert_eq!(scratch.calls("mark"), 3, "{way}");
    }
}

#[test]
fn attaching_under_a_filter_needs_that_filter_to_be_known() {
    let scratch = with("guarded.c");
    scratch.workload("confine.c");
    let user = unprivileged(&scratch);
    let program = start(&scratch, &format!("exec {user} ./confine m ./guarded io-uring"));
    for recorder in RECORDERS {
        let attach = format!("./emberprof {recorder} -q --duration 0.1 -p {}", program.id());
        assert!(scratch.refused(&format!("{user} ./confine - {attach}"), 1).contains("its seccomp filter"));
    }
    assert_eq!(finish(&scratch, program).status, 0);

    // A filter that a common ancestor has is ours too.
    let script = "./guarded io-uring & until [ -e ready ]; do sleep 0.01; done; \
                  ./emberprof trace -q --duration 0.3 -p $!; : > stop; wait";
    scratch.run(&format!("{user} ./confine e sh -c '{script}'"));
    assert!(scratch.calls("mark") > 0);
}

#[test]
fn a_thread_of_the_kernel_is_left_out_of_attaching() {
    let scratch = with("guarded.c");
    let program = start(&scratch, "exec ./guarded io-uring");
    scratch.run(&format!("emberprof trace -q --duration 0.3 -p {}", program.id()));
    assert_eq!(finish(&scratch, program).status, 0);
    assert!(scratch.calls("mark") > 0);
    assert_eq!(scratch.json("emberprof info --json")["threads"].as_array().unwrap().len(), 1);
}

#[test]
fn file_capabilities_are_kept() {
    let scratch = Scratch::new();
    let user = unprivileged(&scratch);
    // Only root can give a file capabilities. For another user the program has none to lose.
    scratch.run("cp $(which grep) capable");
    let is_capable = scratch.attempt("/sbin/setcap cap_net_bind_service+ep capable").status == 0;
    let command = "./capable CapEff /proc/self/status";
    let alone = scratch.run(&format!("{user} {command}"));
    for recorder in RECORDERS {
        let found = scratch.attempt(&format!("{user} ./emberprof {recorder} -- {command}"));
        assert_eq!(found.stdout, alone);
        assert_eq!(found.stderr.contains("has file capabilities"), is_capable && alone.contains("400"), "{found:?}");
    }
}

#[test]
fn restartable_sequences_lose_nothing() {
    let scratch = with("restartable.c");
    assert_eq!(scratch.run("emberprof trace -q -- ./restartable"), "exact\n");
    // On aarch64 a hook moves one instruction, so there is room for it.
    assert_eq!(scratch.run("emberprof info").contains("restartable sequence"), cfg!(target_arch = "x86_64"));
    let program = scratch.start("exec ./restartable race");
    for recorder in RECORDERS.iter().cycle().take(6) {
        scratch.attempt(&format!("emberprof {recorder} -q --duration 0.02 -p {}", program.id()));
    }
    assert_eq!(Outcome::of(program).stdout, "exact\n");
}

#[test]
fn a_thread_costs_little_memory() {
    let scratch = with("crowded.c");
    scratch.run("sed -i 's/i < 1000/i < 300/' crowded.c && gcc -O2 -pthread -o crowded crowded.c");
    let megabytes = |recorder: &str| -> Vec<u64> {
        scratch.run(&format!("{recorder} ./crowded")).split_whitespace().map(|word| word.parse().unwrap()).collect()
    };
    let alone = megabytes("");
    let traced = megabytes("emberprof trace -q --");
    assert!(traced[0] < alone[0] + 55 && traced[1] < alone[1] + 55, "{traced:?} against {alone:?}");
    assert_eq!(scratch.calls("step"), 300 * 20_000);
}
