//! Recorders cope with many threads, many processes, long runs and low limits.

use crate::support::{Folded, Scratch};

const MODES: [&str; 4] = ["record", "record --wall", "record --alloc", "trace"];

#[test]
fn two_thousand_threads_do_not_starve_the_recorder() {
    let scratch = Scratch::new();
    scratch.workload("crowd.c");
    // Each thread's first sampled allocation waits for the recorder, so all of them wait at once.
    scratch.unchanged("emberprof record --alloc --alloc-interval 512", "./crowd 2000 1");
    scratch.stacks().assert_chain(&["work", "step"], 0.5);
    scratch.unchanged("emberprof trace", "./crowd 2000 1");
    assert_eq!(scratch.calls("step"), 20_000);
}

#[test]
fn low_limits_on_files_and_locked_memory_cost_no_stacks() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    scratch.workload("allocs.c");
    for mode in MODES {
        let (command, hot) =
            if mode.ends_with("alloc") { ("./allocs", "large") } else { ("./shares 3 0 40", "shallow") };
        scratch.unchanged(&format!("ulimit -n 16; ulimit -l 0; emberprof {mode}"), command);
        scratch.stacks().assert_chain(&["main", hot], 0.5);
    }
}

#[test]
fn a_parent_that_waits_in_vfork_has_a_whole_stack() {
    let scratch = Scratch::new();
    scratch.write("spawn.c", "#include <unistd.h>\nint main(void) { if (!vfork()) _exit(usleep(500000)); }");
    scratch.run("gcc -O2 -o spawn spawn.c && emberprof record -q --wall -- ./spawn");
    assert!(scratch.stacks().share(&["_start", "main"]) > 0.8);
}

#[test]
fn threads_that_sleep_throughout_an_attachment_are_never_shown_as_running() {
    let scratch = Scratch::new();
    scratch.workload("sleepers.c");
    let mut program = scratch.start("exec ./sleepers 500 1000000");
    let pid = program.id();
    scratch.run(&format!("until [ $(cat /proc/{pid}/task/*/stat | grep -c ') S ') = 500 ]; do sleep 0.1; done"));
    let recorded = scratch.attempt(&format!("emberprof record -q --wall --duration 0.5 -p {pid}"));
    program.kill().and_then(|()| program.wait()).unwrap();
    assert_eq!(recorded.status, 0, "{}", recorded.stderr);
    let running = Folded::parse(&scratch.run("emberprof export --format folded --state running"));
    assert!(running.total() * 250 < scratch.stacks().total(), "one thread of 501 runs: {running:?}");
}

#[test]
fn a_rotated_file_does_not_carry_the_stacks_of_earlier_ones() {
    let scratch = Scratch::new();
    scratch.write(
        "phases.c",
        "#include <unistd.h>
        int down(unsigned n, int depth) {
            if (!depth) return usleep(300000);
            n = n * 1103515245 + 12345;
            return n >> 31 ? down(n, depth - 1) + 1 : down(n, depth - 1) + 2;
        }
        int main(void) { down(1, 50000); while (access(\"emberprof.data.0008\", F_OK)) usleep(50000); }",
    );
    scratch.run("gcc -O0 -o phases phases.c && emberprof record -q --wall --rotate 0.3 -- ./phases");
    let sizes = scratch.run("stat -c %s emberprof.data.*");
    let sizes: Vec<u64> = sizes.lines().map(|size| size.parse().unwrap()).collect();
    assert!(sizes[sizes.len() - 1] + 5000 < *sizes.iter().max().unwrap(), "{sizes:?}");
    let all = Folded::parse(&scratch.run("emberprof export --format folded emberprof.data.*"));
    assert!(all.share(&[&["main"][..], &["down"; 50_001]].concat()) > 0.0);
}

#[test]
fn two_million_call_paths_are_merged_and_their_calls_stay_exact() {
    let scratch = Scratch::new();
    scratch.workload("forking_paths.c");
    scratch.run("emberprof trace -q -- ./forking_paths 20");
    let report = scratch.run("ulimit -d 100000; emberprof report");
    for wanted in ["1,048,576", "1,048,575", "summed under [merged paths]"] {
        assert!(report.contains(wanted), "{report}");
    }
}
