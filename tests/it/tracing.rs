//! `trace` counts every call, nests them truly, and leaves the program as it is alone.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::support::{Outcome, Scratch, header, repository};

const TRACE: &str = "emberprof trace";

pub fn with(workload: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.workload(workload);
    scratch
}

fn profile(scratch: &Scratch, name: &str) -> emberprof_model::Profile {
    emberprof_analysis::import::open(&scratch.path(name), &Default::default()).unwrap()
}

/// The calls of a trace on one line, as `a(b c(d))`. `~` marks a call that was unwound, `<` one that was suspended
/// and `>` one that was resumed.
fn outline(scratch: &Scratch, flags_and_command: &str) -> String {
    scratch.run(&format!("{TRACE} -q {flags_and_command}"));
    let lines = scratch.run("emberprof replay --by-thread -f tid");
    let words = lines.lines().filter_map(|line| Some(line.split_once('|')?.1.trim())).map(|line| {
        let mark = |text, mark| if line.contains(text) { mark } else { "" };
        let name = if line.starts_with('}') { ")" } else { line.split('(').next().unwrap() };
        [mark("continued", ">"), name, mark(") {", "("), mark("without returning", "~"), mark("suspended", "<")]
            .concat()
    });
    words.collect::<Vec<_>>().join(" ").replace("( ", "(").replace(" )", ")")
}

pub fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Starts a program that runs until it is stopped with [`stop`].
pub fn start(scratch: &Scratch, script: &str) -> Child {
    let child = scratch.start(script);
    wait_until("the program to start", || scratch.path("ready").exists());
    child
}

pub fn finish(scratch: &Scratch, child: Child) -> Outcome {
    scratch.write("stop", "");
    let outcome = Outcome::of(child);
    ["ready", "stop"].iter().for_each(|name| std::fs::remove_file(scratch.path(name)).unwrap());
    outcome
}

fn stop(scratch: &Scratch, child: Child) {
    let outcome = finish(scratch, child);
    assert_eq!(outcome.stdout, "0 wrong\n", "{}", outcome.stderr);
}

#[test]
fn programs_that_break_tracers_have_exact_counts_and_true_chains() {
    let (scratch, mut checked) = (Scratch::new(), 0);
    for entry in std::fs::read_dir(repository("tests/programs")).unwrap() {
        let source = entry.unwrap().path();
        let Some((chain, count)) = header(&source, "chain").zip(header(&source, "calls")) else { continue };
        scratch.unchanged(TRACE, &scratch.program(source.file_name().unwrap().to_str().unwrap()));
        let (function, count) = count.split_once(' ').unwrap();
        assert_eq!(scratch.calls(function).to_string(), count, "{}", source.display());
        scratch.stacks().assert_chain(&chain.split(" > ").collect::<Vec<_>>(), 0.001);
        checked += 1;
    }
    assert!(checked >= 18);
}

#[test]
fn every_way_of_building_gives_the_same_calls() {
    let scratch = with("calls.c");
    for build in [
        "gcc -O0",
        "gcc -O0 -pg",
        #[cfg(target_arch = "x86_64")]
        "gcc -O1 -pg -mfentry",
        "gcc -O1 -static",
        "gcc -Og -fno-plt -no-pie",
        "clang -O0",
        #[cfg(target_arch = "x86_64")]
        "clang -O0 -fbasic-block-sections=all",
    ] {
        scratch.run(&format!("{build} -w -o calls calls.c"));
        let found = outline(&scratch, "-P 'main;fib' --no-libcall -- ./calls 3");
        assert_eq!(found, "main(fib(fib(fib fib) fib))", "{build}");
    }
    scratch.run("gcc -O0 -pg -o calls calls.c");
    assert!(outline(&scratch, "-- ./calls 1").ends_with(") main(atoi fib printf)"), "start-up code was left open");
    scratch.run("gcc -O1 -s -o calls calls.c && emberprof trace -q -- ./calls 10");
    let report = scratch.json("emberprof report --json");
    assert!(report["functions"].as_array().unwrap().iter().any(|row| row["calls"] == 177), "stripped: {report}");
}

#[test]
fn calls_nest_however_they_are_left() {
    let scratch = with("nesting.c");
    for (way, expected) in [
        ("tail", "tail(ping(pong) ping(pong) ping(pong(leaf)) nap(usleep) after)"),
        ("callback", "callback(qsort(compare(strcoll) compare(strcoll) compare(strcoll) compare(strcoll)) after)"),
        ("jump", "jump(__sigsetjmp thrower(thrower(siglongjmp~)~)~ after)"),
        ("alternate", "alternate(sigaltstack sigaction raiser(raise(handler(leaf)) after))"),
        (
            "context",
            "context(getcontext makecontext swapcontext<)< body(swapcontext<)< >context(>swapcontext() after swapcontext<)< \
             >body(>swapcontext() leaf) >context(>swapcontext() after)",
        ),
        (
            "fibers",
            "fibers(transfer<)< first(transfer<)< second(transfer<)< >first(>transfer() leaf transfer<)< >fibers(>transfer() after)",
        ),
        ("forks", "forks(fork wait) leaf"),
    ] {
        let found = outline(&scratch, &format!("-U main -- ./nesting {way}"));
        // A forked child that ends first is listed first.
        assert!(found == expected || found == "leaf forks(fork wait)", "{way}: {found}");
    }
}

#[test]
fn threads_and_processes_begin_and_end_as_they_do_alone() {
    let scratch = with("lives.c");
    for way in [
        "exec-in-thread",
        "first-thread-exits",
        "shared-memory-child",
        "job-control",
        "killed-children",
        "orphan",
        "crowd",
    ] {
        scratch.unchanged(&format!("timeout -s KILL 100 {TRACE}"), &format!("./lives {way}"));
        assert_eq!(scratch.calls("mark"), if way == "crowd" { 300 } else { 1 }, "{way}");
    }
}

#[test]
fn a_library_call_that_is_jumped_to_keeps_its_time() {
    let scratch = with("nesting.c");
    assert_eq!(outline(&scratch, "-F tail -t 25ms -N 'ping;after' -- ./nesting tail"), "tail(nap(usleep))");
}

#[test]
fn constructors_resolvers_and_packed_arguments_are_told_right() {
    let scratch = with("corners.c");
    for flags in ["--no-libcall -- ./corners", "-U puts -- ./corners"] {
        assert_eq!(outline(&scratch, flags), "early main(take chosen)", "{flags}");
    }
    assert!(scratch.run("emberprof info").contains("it is a resolver"));
    let replay = scratch.run(&format!("{TRACE} -q -a -- ./corners-O0 && emberprof replay"));
    assert!(replay.contains("take({...}, 7, 8)"), "{replay}");
}

#[test]
fn library_calls_are_seen_however_they_are_made() {
    let scratch = with("pointers.c");
    let expected = "main(direct(usleep) variable(usleep) argument(usleep own) table(strlen labs) \
                    looked_up(dlsym atoi) sorts(qsort(compare(strcmp))) own)";
    for build in ["gcc -O1", "gcc -O0 -no-pie -fno-pie", "clang -O1 -fno-plt", "gcc -O1 -fuse-ld=mold"] {
        scratch.run(&format!("{build} -fno-builtin -fno-optimize-sibling-calls -o pointers pointers.c"));
        assert_eq!(outline(&scratch, "-F main -- ./pointers"), expected, "{build}");
    }
    assert_eq!(outline(&scratch, "-P usleep -- ./pointers"), "usleep usleep usleep");
}

#[test]
fn a_trace_lists_its_processes_and_says_what_its_hooks_cost() {
    let scratch = with("calls.c");
    let said = scratch.attempt(&format!("{TRACE} -- sh -c './calls 20; (exit 3); exit 0'")).stderr;
    assert!(said.contains("of this time is the hooks' own"), "{said}");
    let profile = profile(&scratch, "emberprof.data");
    let ended = |status| profile.processes.iter().find(|process| process.exit_status == Some(status));
    let calls = profile.processes.iter().find(|process| process.arguments == ["./calls", "20"]).unwrap();
    assert!(calls.parent.is_some() && calls.life.start < calls.life.end && calls.exit_status == Some(0), "{calls:?}");
    assert!(ended(3).is_some_and(|process| process.name == "sh"), "{:?}", profile.processes);
}

#[test]
fn rotated_files_hold_each_call_once_and_only_the_functions_that_they_use() {
    let scratch = with("calls.c");
    scratch
        .run(&format!("{TRACE} -q --rotate 0.2 -P 'main;fib' -- sh -c './calls 10; sleep 1; ./calls 24; sleep 0.5'"));
    let report = scratch.json("emberprof report --json emberprof.data.*");
    let fib = report["functions"].as_array().unwrap().iter().find(|row| row["name"] == "fib").unwrap();
    assert_eq!(fib["calls"], 177 + 150_049);
    let listed = scratch
        .run("for file in emberprof.data.*; do emberprof replay $file; done | grep -v continued | grep -c '| *fib()'");
    assert_eq!(listed.trim(), (177 + 150_049).to_string());
    let last = scratch.run("ls emberprof.data.* | tail -1");
    assert!(profile(&scratch, last.trim()).functions.iter().all(|function| function.name != "fib"));
}

#[test]
fn filters_keep_what_uftrace_keeps() {
    let scratch = with("calls.c");
    for (flags, expected) in [
        ("-F main -D 2", "main(strtol fib printf)"),
        ("-D 1", "main"),
        ("-F fib -D 1", "fib(fib(fib fib) fib)"),
        ("-N fib", "main(strtol printf)"),
        ("-N '^(fib|str)'", "main(printf)"),
        ("--match glob -F 'pr*'", "printf"),
        ("-F printf@plt", "printf"),
        ("-U main", "fib(fib(fib fib) fib)"),
        ("--no-libcall -D 2", "main(fib)"),
    ] {
        assert_eq!(outline(&scratch, &format!("{flags} -- ./calls 3")), expected, "{flags}");
    }
    scratch.run(&format!("{TRACE} -q -D 1 -- ./calls 3"));
    assert_eq!(scratch.json("emberprof info --json")["traced"], 1, "a function that cannot appear was patched");
    scratch.unchanged(&format!("{TRACE} -L libc"), "./calls 3");
    assert!(scratch.calls("printf") == 1 && scratch.calls("malloc") > 0);
    scratch.unchanged(&format!("{TRACE} -P .@libc"), "./calls 3");
    assert!(scratch.calls("fib") == 0 && scratch.calls("malloc") > 0);
}

#[test]
fn arguments_and_results_are_read_and_bad_pointers_do_no_harm() {
    let scratch = with("values.cpp");
    let check = |flags: &str, expected: &[&str]| {
        scratch.unchanged(&format!("{TRACE} {flags}"), "./values");
        let replay = scratch.run("emberprof replay");
        expected.iter().for_each(|call| assert!(replay.contains(call), "{flags} lacks {call}:\n{replay}"));
    };
    let texts = [r#"text("hello, world")"#, r#"text("")"#, "text(NULL)", "text(0x10)", r#"text("end...")"#];
    check("-A text@arg1/s", &texts);
    check(
        "-A 'integers@arg1/i8,arg3,arg4/x16,arg7/c;floats@fparg1/32,fparg2;strings@arg2/S' -R 'floats@retval/f;puts'",
        &[
            "integers(-1, -3, 0xfffc, 'g');",
            "floats(0.100000, 0.500000) = 0.700000;",
            r#"strings("right")"#,
            "puts() = 5;",
        ],
    );
    check(
        "-a",
        &[
            "integers(-1, -2, -3, -4, 5, true, 'g', GREEN) = -3;",
            "floats(0.100000, 2, 0.500000) = 0.700000;",
            "extended(1.250000) = -1.250000;",
            r#"text("hello, world") = "hello, world";"#,
            "aggregates({...}, {...}, 2.500000, 7) = {...};",
            r#"strings("left", "right", 1) = 10;"#,
            "callback(&text);",
            r#"puts("done") = 5;"#,
        ],
    );
}

#[test]
fn mistakes_get_a_message_and_the_program_its_run() {
    let scratch = with("calls.c");
    for (flags, message) in [
        ("-A fib@arg1/q", "formats are"),
        ("-R fib@arg1", "-R takes"),
        ("-F '*b'", "--match glob"),
        ("-t soon", "unit"),
    ] {
        assert!(scratch.refused(&format!("{TRACE} {flags} -- ./calls 3"), 2).contains(message), "{flags}");
    }
    for (flags, message) in [("-F Fib", "did you mean `fib`"), ("-L nothing", "matches no library")] {
        let outcome = scratch.attempt(&format!("{TRACE} -q {flags} -- ./calls 10"));
        assert!(outcome.stdout == "55\n" && outcome.status == 0 && outcome.stderr.contains(message), "{outcome:?}");
    }
    assert!(scratch.refused(&format!("{TRACE} -- ./missing"), 127).contains("cannot run"));
}

#[test]
fn a_full_disk_stops_the_trace_and_not_the_program() {
    let scratch = with("calls.c");
    let outcome = scratch.attempt(&format!("ulimit -f 100; {TRACE} -q -- ./calls 36"));
    assert_eq!((outcome.stdout.as_str(), outcome.status), ("14930352\n", 1), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("cannot write emberprof.data"), "{}", outcome.stderr);
    assert!(scratch.attempt("emberprof info").stderr.contains("cut short"));
    scratch.run("emberprof report");
}

#[test]
fn a_set_uid_program_runs_without_us() {
    let scratch = Scratch::new();
    let uid = scratch.run("id -u");
    // Root's privileges are not lost under ptrace.
    let command = match uid.trim() {
        "0" => {
            "chmod 777 . && cp $(which emberprof) . && setpriv --reuid 65534 --regid 65534 --clear-groups ./emberprof"
        }
        _ => "emberprof",
    };
    let outcome = scratch.attempt(&format!("{command} trace -- su --version"));
    assert!(
        outcome.stdout.starts_with("su ") && outcome.stderr.contains("set-gid, and was not recorded"),
        "{outcome:?}"
    );
}

#[test]
fn counts_are_exact_under_a_stream_of_signals() {
    let scratch = with("storm.c");
    let outcome = scratch.attempt(&format!("{TRACE} -q -- ./storm 10000"));
    assert_eq!(outcome.stdout, "0 wrong\n", "{}", outcome.stderr);
    assert_eq!(scratch.calls("step"), 3 * 10_000);
    assert_eq!(scratch.calls("count").to_string(), outcome.stderr.trim());
    assert_eq!(scratch.json("emberprof info --json")["lost"], 0);
}

#[test]
fn a_blocked_write_is_cut_short_only_by_what_cuts_it_alone() {
    let scratch = with("blocked.c");
    assert_eq!(scratch.run("./blocked"), "0 wrong\n");
    assert_eq!(scratch.run(&format!("{TRACE} -q -- ./blocked")), "0 wrong\n");
    let program = start(&scratch, "exec ./blocked until-stopped");
    for recorder in [TRACE, "emberprof record --alloc"] {
        scratch.run(&format!("{recorder} -q --duration 0.05 -p {}", program.id()));
    }
    stop(&scratch, program);
}

fn status_has(pid: u32, line: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains(line)
}

fn has_hooks(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("emberprof")
}

#[test]
fn ctrl_z_reaches_the_program_before_the_tracer_stops() {
    let scratch = Scratch::new();
    scratch.write(
        "editor",
        "trap ': > tidied; kill -STOP $$' TSTP; : > ready; until [ -e stop ]; do :; done; echo 0 wrong",
    );
    let mut command = scratch.command(&format!("exec env --default-signal=TSTP {TRACE} -q -D 1 -- sh editor"));
    let job = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the program to start", || scratch.path("ready").exists());
    scratch.run(&format!("kill -TSTP -{}", job.id()));
    wait_until("the tracer to stop", || status_has(job.id(), "State:\tT"));
    let had_tidied = scratch.path("tidied").exists();
    scratch.run(&format!("kill -{} -{}", if had_tidied { "CONT" } else { "KILL" }, job.id()));
    stop(&scratch, job);
}

#[test]
fn ctrl_z_lets_go_of_a_program_that_was_attached_to() {
    let scratch = with("blocked.c");
    let program = start(&scratch, "exec ./blocked until-stopped");
    let tracer = scratch.start(&format!("exec {TRACE} -q -p {}", program.id()));
    wait_until("the tracer to attach", || has_hooks(program.id()));
    scratch.run(&format!("kill -TSTP {}", tracer.id()));
    assert_eq!(Outcome::of(tracer).status, 0);
    assert!(status_has(program.id(), "TracerPid:\t0"));
    stop(&scratch, program);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_program_that_asks_for_a_shadow_stack_runs_untraced() {
    let scratch = with("calls.c");
    for (feature, is_traced) in [("SHSTK", false), ("-SHSTK", true)] {
        scratch.unchanged(&format!("GLIBC_TUNABLES=glibc.cpu.hwcaps={feature} {TRACE}"), "./calls 10");
        assert_eq!(scratch.run("emberprof info").contains("shadow stack"), !is_traced);
        assert_eq!(scratch.calls("fib") > 0, is_traced);
    }
}

#[test]
fn times_agree_with_the_monotonic_clock() {
    let scratch = Scratch::new();
    scratch.write(
        "clock.c",
        r#"#include <stdio.h>
        #include <time.h>
        double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec / 1e9; }
        void mark(void) { for (volatile int i = 0; i < 9; i++); }
        int main(void) { nanosleep(&(struct timespec){0, 200000000}, 0); double a = now(); mark(); printf("%.9f %.9f", a, now()); }"#,
    );
    let bounds = scratch.run(&format!("gcc -o clock clock.c && {TRACE} -q -F mark -- ./clock"));
    let [before, after] = bounds.split(' ').map(|word| word.parse::<f64>().unwrap()).collect::<Vec<_>>()[..] else {
        panic!()
    };
    let replay = scratch.run("emberprof replay -f time");
    let time: f64 = replay.lines().last().unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert!((before - 1e-4..after + 1e-4).contains(&time), "{time} is not in {bounds}");
}

#[test]
fn detaching_restores_the_code() {
    let scratch = with("storm.c");
    let program = start(&scratch, "exec ./storm");
    let pid = program.id();
    let code = || {
        let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let line = maps.lines().find(|line| line.contains("r-xp") && line.ends_with("storm")).unwrap();
        let mut bounds = line.split(['-', ' ']).map(|word| u64::from_str_radix(word, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        let memory = std::fs::File::open(format!("/proc/{pid}/mem")).unwrap();
        std::os::unix::fs::FileExt::read_exact_at(&memory, &mut bytes, start).unwrap();
        bytes
    };
    let original = code();
    // On a loaded machine, attaching can take all of a short recording's time.
    let traced = (0..8).filter(|attempt| {
        scratch.run(&format!("{TRACE} -q --duration {}ms -p {pid}", 100 << attempt));
        assert!(code() == original);
        scratch.calls("step") > 0
    });
    let traced = traced.take(2).count();
    stop(&scratch, program);
    assert_eq!(traced, 2);
}

#[test]
fn goroutines_survive_attaching_and_keep_their_stacks() {
    let scratch = with("busy.go");
    let program = start(&scratch, "exec ./busy");
    for _ in 0..2 {
        scratch.run(&format!("{TRACE} -q --duration 0.1 -p {}", program.id()));
    }
    stop(&scratch, program);
    scratch.write("stop", "");
    scratch.unchanged(TRACE, "./busy");
    assert_eq!((scratch.calls("main.add") % 10945, scratch.calls("main.guarded") >= 8), (0, true));
    assert_eq!(scratch.calls("main.field"), scratch.calls("main.guarded"));
    let untraced = scratch.json("emberprof info --json")["untraced"].to_string();
    assert!(!untraced.contains(".func"), "a closure had no room for its hooks: {untraced}");
    let stacks = scratch.stacks();
    assert_eq!(stacks.share(&["main.main.func1", "main.fib", "main.add"]), stacks.share(&["main.add"]));
}

#[test]
fn the_program_outlives_a_tracer_that_is_killed_at_any_moment() {
    let scratch = with("storm.c");
    for delay in [0, 2, 4, 8, 12, 16, 24, 40, 80, 300] {
        let program = start(&scratch, "exec ./storm");
        let mut tracer = scratch.start(&format!("exec {TRACE} -q -p {}", program.id()));
        wait_until("the tracer to attach", || !status_has(program.id(), "TracerPid:\t0") || has_hooks(program.id()));
        std::thread::sleep(Duration::from_millis(delay));
        tracer.kill().and_then(|()| tracer.wait()).unwrap();
        std::thread::sleep(Duration::from_millis(20));
        // The kernel fails a wait as it makes the first stop, before any hook is in. Only a living tracer can mend that.
        let was_hooked = has_hooks(program.id());
        let outcome = finish(&scratch, program);
        let stdout = if was_hooked { outcome.stdout } else { outcome.stdout.replace("interrupted waits: 1\n", "") };
        assert_eq!((outcome.status, &*stdout), (0, "0 wrong\n"), "after {delay} ms");
    }
}

#[test]
fn what_a_killed_tracer_wrote_is_readable() {
    let scratch = with("storm.c");
    let mut tracer = start(&scratch, &format!("exec {TRACE} -q -- ./storm"));
    wait_until("calls in the file", || scratch.attempt("emberprof report").stdout.contains(" fib"));
    tracer.kill().unwrap();
    stop(&scratch, tracer);
    assert!(scratch.run("emberprof replay | head -100").contains("main"));
}

#[test]
fn real_programs_run_fully_traced() {
    let scratch = with("calls.c");
    scratch.run("git init -q && git add calls.c");
    for command in [
        "sqlite3 :memory: 'with recursive n(x) as (select 1 union select x + 1 from n limit 99) select group_concat(x) from n'",
        "/usr/bin/python3 -IS -c 'print(sorted(str(n ** 9) for n in range(50)))'",
        "git diff --cached",
        "$(gcc -print-prog-name=cc1) -quiet -O1 -o - < small.c",
        "erl -noshell -noinput -eval 'io:format(\"hello~n\").' -s init stop",
    ] {
        scratch.write("small.c", "int sum(int n) { return n ? n + sum(n - 1) : 0; }");
        scratch.unchanged(&format!("{TRACE} -L 'sqlite3|libz'"), command);
        let info = scratch.json("emberprof info --json");
        let (traced, untraced) = (info["traced"].as_u64().unwrap(), info["untraced"].as_array().unwrap().len() as u64);
        assert!(
            traced > 2000 && untraced * 100 < traced && info["lost"] == 0,
            "{command}: {traced} traced, {untraced} not"
        );
        assert!(info["samples"].as_u64().unwrap() > 2000, "{command}");
    }
}
