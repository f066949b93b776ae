//! `record` takes true samples, and the program behaves as it does alone.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::support::{Folded, Outcome, Scratch, header, repository};

const RECORD: &str = "emberprof record";
const DENIED: &str = "./deny_perf emberprof record";

fn with(workloads: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    workloads.iter().for_each(|name| scratch.workload(name));
    scratch
}

/// Records every program of the corpus that `recorder` gives a command for, and checks its known chain.
fn corpus(recorder: impl Fn(Option<String>) -> Option<String>) {
    let (scratch, mut checked) = (with(&["deny_perf.c"]), 0);
    for entry in std::fs::read_dir(repository("tests/programs")).unwrap() {
        let source = entry.unwrap().path();
        let (Some(chain), Some(recorder)) = (header(&source, "chain"), recorder(header(&source, "record"))) else {
            continue;
        };
        eprintln!("{}", source.display());
        scratch.unchanged(&recorder, &scratch.program(source.file_name().unwrap().to_str().unwrap()));
        scratch.stacks().assert_chain(&chain.split(" > ").collect::<Vec<_>>(), 0.25);
        checked += 1;
    }
    assert!(checked >= 17);
}

#[test]
fn programs_that_break_profilers_have_whole_stacks() {
    corpus(|flags| Some(format!("{RECORD} {}", flags.unwrap_or_default())));
}

#[test]
fn they_have_whole_stacks_where_perf_events_are_denied() {
    corpus(|flags| flags.is_none().then(|| DENIED.to_owned()));
}

#[test]
fn shares_stay_true_when_some_stacks_are_too_deep_to_copy() {
    let scratch = with(&["shares.c", "deny_perf.c"]);
    for (recorder, margin) in [(RECORD, 0.05), (DENIED, 0.06)] {
        scratch.run(&format!("{recorder} -q -- ./shares 3 1 200"));
        let stacks = scratch.stacks();
        assert!((stacks.share(&["main", "shallow"]) - 0.75).abs() < margin, "{recorder}");
        assert!((stacks.share(&[&["main"][..], &["descend"; 3001]].concat()) - 0.25).abs() < margin, "{recorder}");
    }
}

#[test]
fn a_stack_past_the_depth_limit_is_marked_and_one_within_it_is_whole() {
    let scratch = Scratch::new();
    scratch.write(
        "down.c",
        "#include <stdlib.h>
        #include <time.h>
        void work(void) { while (clock() < CLOCKS_PER_SEC) for (volatile long i = 0; i < 1000000; i++) {} }
        int down(int n) { return n ? down(n - 1) + 1 : (work(), 0); }
        int main(int argc, char **argv) { return !down(atoi(argv[1])); }",
    );
    scratch.run("gcc -O0 -o down down.c");
    let record = |depth: u32| scratch.run(&format!("ulimit -s 65536; {RECORD} -q -- ./down {depth}"));
    record(120_000);
    assert!(scratch.stacks().share(&[&["main"][..], &["down"; 120_001]].concat()) > 0.2);
    record(300_000);
    assert!(scratch.run("emberprof info").contains("depth limit"));
}

#[test]
fn code_without_unwind_information_or_a_frame_pointer_is_unwound() {
    let scratch = with(&["handwritten.c"]);
    scratch.unchanged(RECORD, "./handwritten");
    scratch.stacks().assert_chain(&["main", "caller", "spin"], 0.8);
}

#[test]
fn holds_shorten_no_transfer() {
    let scratch = with(&["transfers.c", "deny_perf.c"]);
    for recorder in [DENIED, "./deny_perf emberprof record --wall"] {
        assert_eq!(scratch.run(&format!("{recorder} -q -- ./transfers")), "short transfers 0\n");
        assert!(scratch.stacks().share(&["main", "read"]) > 0.0, "no hold fell in a transfer");
    }
}

#[test]
fn real_time_shows_where_threads_wait_and_wakes_none() {
    let scratch = with(&["waits.c", "sleepers.c"]);
    // With frame pointers, a blocked thread's stack cannot be walked from what /proc says alone.
    for flags in ["-O2", "-O0"] {
        scratch.run(&format!("gcc {flags} -g -o waits waits.c"));
        assert_eq!(scratch.run("emberprof record -q --wall -- ./waits"), "interrupted 0\n");
        let stacks = scratch.stacks();
        for (name, share) in [("computing", 0.25), ("sleeping", 0.25), ("polling", 0.5)] {
            assert!((stacks.share(&["main", name]) - share).abs() < 0.12, "{flags} {name}: {stacks:?}");
        }
    }
    // A thread that waits for a processor counts as running, and how long the 200 do depends on the machine's load.
    let pid = scratch.run("emberprof record -q --wall -- sh -c 'echo $$; exec ./sleepers 200 500 >/dev/null'");
    let only = |filter: &str| Folded::parse(&scratch.run(&format!("emberprof export --format folded {filter}")));
    let blocked = only("--state blocked");
    assert!(blocked.share(&["doze"]) > 0.95 && blocked.total() > scratch.stacks().total() / 2, "{blocked:?}");
    only(&format!("--state running --thread {pid}")).assert_chain(&["main", "busy"], 0.5);
}

#[test]
fn another_event_counts_what_it_names() {
    let scratch = Scratch::new();
    scratch.write(
        "touch.c",
        "#include <sys/mman.h>
        void touch(char *at) { for (long i = 0; i < 20000; i++) at[i * 4096] = 1; }
        int main(void) {
            char *at = mmap(0, 20000 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise(at, 20000 * 4096, MADV_NOHUGEPAGE);
            touch(at);
        }",
    );
    scratch.run("gcc -O0 -o touch touch.c && emberprof record -q -e page-faults -c 500 -- ./touch");
    let report = scratch.json("emberprof report --json");
    assert_eq!((&report["unit"], &report["functions"][0]["name"]), (&"count".into(), &"touch".into()));
    assert!((19_000..=20_500).contains(&report["total"].as_u64().unwrap()), "{report}");
    assert!(scratch.refused("emberprof record -e page-fault -- true", 1).contains("this machine has cpu-clock"));
}

/// Starts `interrupts` under `prefix`, in a process group of its own, and gives the program's id once it is ready.
fn start_interruptible(scratch: &Scratch, prefix: &str) -> (Child, u32) {
    let mut command = scratch.command(&format!("exec {prefix} ./interrupts"));
    let mut child = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line.trim().strip_prefix("ready ").unwrap().parse().unwrap())
}

#[test]
fn a_signal_reaches_the_program_once_and_leaves_a_whole_profile() {
    let scratch = with(&["interrupts.c"]);
    for (signal, to_group) in [("INT", "-"), ("INT", ""), ("TERM", "-"), ("TERM", "")] {
        let (recorder, _) = start_interruptible(&scratch, "emberprof record -q --");
        scratch.run(&format!("kill -s {signal} -- {to_group}{}", recorder.id()));
        let outcome = Outcome::of(recorder);
        assert_eq!((outcome.status, &*outcome.stdout, &*outcome.stderr), (7, "signals 1\n", ""), "{signal} {to_group}");
        assert_eq!(scratch.attempt("emberprof report --json").stderr, "");
        scratch.stacks().assert_chain(&["main", "work"], 0.5);
    }
}

#[test]
fn ctrl_c_reaches_a_program_that_has_left_our_process_group() {
    let scratch = with(&["interrupts.c"]);
    let (recorder, _) = start_interruptible(&scratch, "emberprof record -q -- setsid");
    scratch.run(&format!("kill -s INT -- -{}", recorder.id()));
    assert_eq!(Outcome::of(recorder).stdout, "signals 1\n");
}

/// Waits until the profile that is being written has samples.
fn await_samples(scratch: &Scratch) {
    let has_samples = || scratch.attempt("emberprof export --format folded").stdout.contains("work");
    assert!((0..600).any(|_| has_samples() || (std::thread::sleep(Duration::from_millis(100)), false).1));
}

#[test]
fn a_killed_recorder_leaves_the_program_running_and_the_file_readable() {
    let scratch = with(&["interrupts.c", "deny_perf.c"]);
    for recorder in [RECORD, DENIED] {
        scratch.run("rm -f emberprof.data");
        let (mut recorder, program) = start_interruptible(&scratch, &format!("{recorder} -q --"));
        await_samples(&scratch);
        recorder.kill().unwrap();
        scratch.run(&format!("kill -s INT {program}"));
        assert_eq!(Outcome::of(recorder).stdout, "signals 1\n");
        assert!(scratch.attempt("emberprof report").stderr.contains("cut short"));
    }
}

#[test]
fn attaching_reads_a_program_whose_files_are_gone_and_ends_on_ctrl_c() {
    let scratch = with(&["interrupts.c", "deny_perf.c"]);
    scratch.run("cp $(gcc -print-file-name=libc.so.6) .");
    let (program, pid) = start_interruptible(&scratch, "env LD_LIBRARY_PATH=.");
    scratch.run("rm interrupts libc.so.6");
    for recorder in [RECORD, DENIED, "emberprof record --wall"] {
        scratch.run("rm -f emberprof.data");
        let recorder = scratch.start(&format!("exec {recorder} -q -p {pid}"));
        await_samples(&scratch);
        scratch.run(&format!("kill -s INT {}", recorder.id()));
        assert_eq!(Outcome::of(recorder).status, 0);
        scratch.stacks().assert_chain(&["_start", "__libc_start_main", "main", "work"], 0.5);
    }
    scratch.run(&format!("kill -s INT {pid}"));
    assert_eq!(Outcome::of(program).stdout, "signals 1\n");
}

#[test]
fn the_program_inherits_what_it_would_alone() {
    let scratch = Scratch::new();
    scratch.write(
        "show",
        "grep '^Sig[BI]' /proc/self/status; ls /proc/self/fd; ulimit -n; env | grep -v ^_=; cat; kill -s USR1 $$",
    );
    for setting in ["", "trap '' PIPE HUP; ulimit -S -n 300;"] {
        let [alone, recorded] = ["", "emberprof record -q --"]
            .map(|prefix| scratch.attempt(&format!("{setting} echo in | {prefix} sh show")));
        assert_eq!((recorded.status, recorded.stdout), (138, alone.stdout));
    }
}

#[test]
fn a_profile_is_private_and_is_kept_until_a_recording_has_started() {
    let scratch = Scratch::new();
    scratch.write("emberprof.data", "precious");
    scratch.write("plain", "");
    assert!(scratch.refused("emberprof record -- ./absent", 127).contains("cannot run ./absent"));
    assert!(scratch.refused("emberprof record -- ./plain", 126).contains("may execute"));
    assert!(scratch.refused("emberprof record -p 4194305", 1).contains("there is no process"));
    assert_eq!(scratch.run("cat emberprof.data; ls -A"), "preciousemberprof.data\nplain\n");
    scratch.run("emberprof record -q -- true");
    assert_eq!(scratch.run("cat emberprof.data.old"), "precious");
    scratch.run("ln -s emberprof.data link && emberprof record -q -o link -- true && test -L link");
    assert_eq!(scratch.path("emberprof.data").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_file_that_cannot_be_written_gets_one_message() {
    let scratch = with(&["shares.c"]);
    for place in ["/dev/full", "absent/profile", "."] {
        let outcome = scratch.attempt(&format!("emberprof record -o {place} -- echo ran"));
        assert_eq!((outcome.status, &*outcome.stdout, outcome.stderr.lines().count()), (1, "", 1), "{outcome:?}");
    }
    let outcome = scratch.attempt("ulimit -f 1; emberprof record -- ./shares 3 0");
    assert_eq!((outcome.status, outcome.stdout), (1, scratch.run("./shares 3 0")));
    assert!(outcome.stderr.contains("cannot write emberprof.data"), "{}", outcome.stderr);
}

#[test]
fn tight_limits_cost_only_depth_of_copy() {
    let scratch = with(&["shares.c"]);
    scratch.run("ulimit -l 0; ulimit -n 32; emberprof record -q -- ./shares 3 0 30");
    scratch.stacks().assert_chain(&["main", "shallow"], 0.8);
}

#[test]
fn a_time_limit_stops_the_recording_and_not_the_program() {
    let scratch = with(&["shares.c"]);
    scratch.unchanged("emberprof record --duration 0.2", "./shares 3 1");
    assert!(scratch.stacks().total() < 500_000_000);
}

#[test]
fn rotated_files_read_alone_and_add_up() {
    let scratch = with(&["shares.c"]);
    scratch.run("emberprof record -q --rotate 0.3 -- ./shares 3 0 200");
    assert!(scratch.refused("emberprof record --rotate 1 -- true", 1).contains("earlier recording"));
    let total = |files: &str| scratch.json(&format!("emberprof report --json {files}"))["total"].as_u64().unwrap();
    assert_eq!(scratch.run("ls emberprof.data.* | xargs -n 1 emberprof info 2>&1 >/dev/null"), "");
    assert_eq!(scratch.run("ls emberprof.data.*").lines().map(total).sum::<u64>(), total("emberprof.data.*"));
    Folded::parse(&scratch.run("emberprof export --format folded emberprof.data.0002"))
        .assert_chain(&["main", "shallow"], 0.8);
}

#[test]
fn the_doctor_tells_a_machine_without_perf_events_from_one_with_them() {
    let scratch = with(&["deny_perf.c"]);
    let events_are_ok = |prefix: &str| {
        let report = scratch.json(&format!("{prefix} emberprof doctor --json"));
        report["findings"].as_array().unwrap().iter().find(|finding| finding["topic"] == "perf events").unwrap()["ok"]
            == true
    };
    assert!(!events_are_ok("./deny_perf"));
    let sampled_by_events = scratch.run("emberprof record -q -- true && emberprof info").contains("cpu-clock");
    assert_eq!(events_are_ok(""), sampled_by_events);
}

#[test]
fn completions_and_manual_pages_know_the_flags() {
    let scratch = Scratch::new();
    assert!(
        scratch.run("emberprof completions bash -o script && bash -n script && cat script").contains("--hold-budget")
    );
    assert!(scratch.run("emberprof man pages && cat pages/emberprof-record.1").contains("hold\\-budget"));
}
