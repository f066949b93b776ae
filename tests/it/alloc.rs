//! `record --alloc` counts every byte once and finds what stays live, and the program behaves as it does alone.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::support::{Folded, Outcome, Scratch, header, repository};

const RECORD: &str = "emberprof record --alloc";
const EVERY: &str = "emberprof record --alloc --alloc-interval 1";
const PAGE: u64 = 65_536;

/// Functions of `allocators.c` that any `malloc` serves alike, with the bytes that each allocates and never frees.
const C_SITES: [(&str, u64, u64); 11] = [
    ("keeps_malloc", 1000, 1000),
    ("frees_huge", 50 << 20, 0),
    ("keeps_calloc", 30_000, 30_000),
    ("grows", 15_000, 5000),
    ("aligns", 1400, 60),
    ("fails", 0, 0),
    ("maps", 13 * PAGE, 9 * PAGE),
    ("descends", 777, 777),
    ("in_coroutine", 3330, 3330),
    ("hands_over", 300_000, 0),
    ("in_child", 4444, 4444),
];
const CXX_SITES: [(&str, u64, u64); 3] =
    [("keeps_array", 1000, 1000), ("frees_forms", 600, 0), ("after_throw", 300, 300)];

fn with(workload: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.workload(workload);
    scratch
}

fn live(scratch: &Scratch) -> Folded {
    Folded::parse(&scratch.run("emberprof export --format folded --live"))
}

fn bytes(stacks: &Folded, chain: &[&str]) -> u64 {
    (stacks.share(chain) * stacks.total() as f64).round() as u64
}

fn assert_sites(scratch: &Scratch, sites: &[(&str, u64, u64)], case: &str) {
    let (all, live) = (scratch.stacks(), live(scratch));
    let found: Vec<_> = sites.iter().map(|&(name, ..)| (name, bytes(&all, &[name]), bytes(&live, &[name]))).collect();
    assert_eq!(found, sites, "{case}");
}

#[test]
fn every_way_to_allocate_counts_once_in_every_c_library() {
    let scratch = with("allocators.c");
    scratch.run("gcc -O2 -fno-builtin -pthread -static -o static allocators.c");
    for (library, program) in [
        ("", "./allocators"),
        ("", "./static"),
        ("libjemalloc.so.2", "./allocators"),
        ("libmimalloc.so.2", "./allocators"),
    ] {
        scratch.unchanged(EVERY, &format!("env LD_PRELOAD={library} {program}"));
        assert_sites(&scratch, &C_SITES, &format!("{library} {program}"));
        assert_eq!(bytes(&scratch.stacks(), &[&["main"][..], &["descends"; 3001]].concat()), 777);
    }
}

#[test]
fn operator_new_counts_once_and_goes_on_counting_after_it_throws() {
    let scratch = with("operators.cpp");
    scratch.run("g++ -O2 -std=c++17 -static -o static operators.cpp");
    for (library, program) in [("", "./operators"), ("", "./static"), ("libjemalloc.so.2", "./operators")] {
        scratch.unchanged(RECORD, &format!("env LD_PRELOAD={library} {program}"));
        assert_sites(&scratch, &CXX_SITES, &format!("{library} {program}"));
    }
}

#[test]
fn rust_counts_once_whatever_its_global_allocator() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/bump.rs");
    for flags in ["-O", "--cfg bump"] {
        scratch.run(&format!("rustc {flags} -o bump bump.rs && {RECORD} -q -- ./bump"));
        assert_sites(&scratch, &[("keeps_vector", 4000, 3000), ("frees_zeroed", 700, 0)], flags);
    }
}

#[test]
fn named_functions_count_in_place_of_what_they_call() {
    let scratch = with("allocators.c");
    scratch.run(&format!("{RECORD} -q -- ./allocators"));
    assert_sites(&scratch, &[("uses_pool", 1 << 20, 1 << 20)], "unnamed");
    let named = "--allocator 'pool_take(_, size)' --allocator 'pool_give(_, ptr)' --allocator pool_tkae";
    let said = scratch.attempt(&format!("{RECORD} {named} -- ./allocators")).stderr;
    assert!(said.contains("`pool_tkae` matches no function"), "{said}");
    assert_sites(&scratch, &[("uses_pool", 5000, 2500)], "named");
}

#[test]
fn sampling_keeps_the_total_exact_and_shares_leaks_and_the_peak_true() {
    let scratch = with("allocs.c");
    for interval in ["", "--alloc-interval 1M"] {
        scratch.run(&format!("{RECORD} -q {interval} -- ./allocs"));
        let (all, live) = (scratch.stacks(), live(&scratch));
        // All else is the buffer of standard output.
        let buffer = all.total() - 3_840_000_000 - (64 << 20);
        assert!(buffer.is_power_of_two() && buffer <= 1 << 16, "{buffer}");
        assert!((all.share(&["main", "large"]) - 0.737).abs() < 0.05);
        assert_eq!(bytes(&live, &["large"]) + bytes(&live, &["small"]), 0);
        let info = scratch.json("emberprof info --json");
        assert_eq!(info["heap"]["bytes"], all.total());
        assert_eq!(info["heap"]["allocations"], 20_016_385);
        assert_eq!(info["heap"]["frees"], 20_000_000);
        for estimate in [bytes(&live, &["leak"]), info["peak"]["bytes"].as_u64().unwrap()] {
            assert!(estimate.abs_diff(64 << 20) < 4 << 20, "{estimate}");
        }
    }
}

/// Builds a program from the statements of its `main`.
fn build(scratch: &Scratch, compiler: &str, functions: &str, main: &str) {
    let headers = ["stdlib.h", "unistd.h", "sys/mman.h"].map(|name| format!("#include <{name}>\n")).concat();
    scratch.write(
        "own.c",
        format!("#define _GNU_SOURCE\n{headers}{functions}\nint main(int count, char **words) {{ {main} }}"),
    );
    scratch.run(&format!("{compiler} -O0 -w -o own own.c"));
}

#[test]
fn a_call_that_fails_frees_nothing_in_any_c_library() {
    let scratch = Scratch::new();
    let functions = "void *kept(void) { return malloc(1000); } void *freed_later(void) { return malloc(2000); }
        void *mapped(void) { return mmap(0, 131072, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }";
    let main = "void *one = kept(), *other = freed_later(), *pages = mapped();
        if (realloc(one, 1L << 60) || realloc(other, 1L << 60) || mremap(pages, 65536, 131072, 0) != MAP_FAILED) return 1;
        free(other);";
    for compiler in ["gcc", "musl-gcc", "musl-gcc -static"] {
        build(&scratch, compiler, functions, main);
        scratch.run(&format!("{EVERY} -q -- ./own"));
        assert_sites(
            &scratch,
            &[("kept", 1000, 1000), ("freed_later", 2000, 0), ("mapped", 131_072, 131_072)],
            compiler,
        );
    }
}

#[test]
fn memory_goes_with_its_process() {
    let scratch = Scratch::new();
    build(&scratch, "gcc", "", r#"malloc(40000000); if (count > 1) execl(words[0], "own", NULL);"#);
    scratch.run(&format!("{RECORD} -q -- sh -c './own; ./own again; true'"));
    let peak = scratch.json("emberprof report --json --peak")["total"].as_u64().unwrap();
    assert!((40_000_000..41_000_000).contains(&peak), "{peak}");
    assert_eq!(bytes(&live(&scratch), &["main"]) / 1_000_000, 120);
}

#[test]
fn rotated_files_add_up_to_the_exact_total() {
    let scratch = Scratch::new();
    let main = "for (int i = 0; i < 500000; i++) { free(malloc(100)); if (i % 5000 == 0) usleep(10000); }";
    build(&scratch, "gcc", "", main);
    scratch.run(&format!("{RECORD} -q --rotate 0.2 -- ./own"));
    assert!(scratch.path("emberprof.data.0003").exists());
    assert_eq!(scratch.json("emberprof report --json emberprof.data.*")["total"], 50_000_000);
}

#[test]
fn no_free_is_missed_among_threads_and_signal_handlers() {
    let scratch = with("exchanges.c");
    scratch.run(&format!("{EVERY} -q -- ./exchanges"));
    let (all, live) = (scratch.stacks(), live(&scratch));
    assert_eq!(bytes(&all, &["takes"]) - bytes(&all, &["takes", "mmap"]), 4 * 20_000 * 40);
    assert_eq!((bytes(&live, &["takes"]), bytes(&live, &["on_tick"])), (0, 0));
}

#[test]
fn programs_that_break_profilers_are_unchanged() {
    let (scratch, mut checked) = (Scratch::new(), 0);
    for entry in std::fs::read_dir(repository("tests/programs")).unwrap() {
        let source = entry.unwrap().path();
        if header(&source, "chain").is_some() {
            scratch.unchanged(EVERY, &scratch.program(source.file_name().unwrap().to_str().unwrap()));
            checked += 1;
        }
    }
    assert!(checked >= 17);
}

/// Starts a script that runs `allocators.c` until its input ends.
fn start_churning(scratch: &Scratch, script: &str) -> Child {
    let mut command = scratch.command(script);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "started\n");
    child
}

/// Has it start new threads a few times, and requires that it then ends well.
fn assert_lives_on(mut child: Child) {
    let mut input = child.stdin.take().unwrap();
    for _ in 0..5 {
        input.write_all(b"\n").unwrap();
        std::thread::sleep(Duration::from_millis(20));
    }
    drop(input);
    assert_eq!(Outcome::of(child).stdout, "ended\n");
}

#[test]
fn a_running_program_is_recorded_again_and_again_and_left_as_it_was() {
    let scratch = with("allocators.c");
    let program = start_churning(&scratch, "exec ./allocators churn");
    for _ in 0..2 {
        // The time counts from before the hooks are planned, which a busy machine can make long.
        let record = |seconds: f64| scratch.run(&format!("{RECORD} -q --duration {seconds} -p {}", program.id()));
        assert!([0.5, 2.0, 8.0].into_iter().any(|seconds| {
            record(seconds);
            scratch.json("emberprof info --json")["heap"]["sampled"].as_u64() > Some(100)
        }));
        assert!(scratch.stacks().share(&["churns"]) > 0.99);
        assert!(live(&scratch).total() < 8 << 20);
    }
    assert!(!scratch.run(&format!("cat /proc/{}/maps", program.id())).contains("emberprof"));
    assert_lives_on(program);
}

#[test]
fn the_program_outlives_a_killed_recorder() {
    let scratch = with("allocators.c");
    for recorder in [RECORD, EVERY] {
        let mut recorder = start_churning(&scratch, &format!("exec {recorder} -q -- ./allocators churn"));
        std::thread::sleep(Duration::from_millis(200));
        recorder.kill().unwrap();
        assert_lives_on(recorder);
    }
}

#[test]
fn a_runtime_whose_heap_is_not_known_gets_its_own_frames_and_a_note() {
    let scratch = Scratch::new();
    scratch.write("big.pl", "sub hoard { $kept = 'x' x $_[0] }\nhoard(30_000_000);\n");
    let said = scratch.attempt(&format!("{RECORD} -- perl big.pl")).stderr;
    assert!(said.contains("managed runtime"), "{said}");
    assert!(bytes(&scratch.stacks(), &["hoard"]) >= 30_000_000);
}

#[test]
fn what_cannot_be_recorded_is_explained() {
    let scratch = with("allocators.c");
    scratch.run("gcc -O2 -pthread -static -s -o stripped allocators.c");
    let said = scratch.attempt(&format!("{RECORD} -- ./stripped")).stderr;
    assert!(said.contains("stripped has no allocator that is known by name"), "{said}");
    for (flags, message) in [
        ("--alloc --alloc-interval 0", "from 1 to"),
        ("--alloc --alloc-interval 3parsecs", "such as 4096"),
        ("--alloc --allocator 'take(length)'", "`length` is not a role"),
        ("--alloc-interval 4K", "--alloc"),
        ("--wall --alloc-interval 4K", "cannot be used with"),
        ("--alloc -F 100", "cannot be used with"),
    ] {
        let said = scratch.refused(&format!("emberprof record {flags} -- true"), 2);
        assert!(said.contains(message), "{flags}: {said}");
    }
}
