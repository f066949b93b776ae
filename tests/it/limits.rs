//! Input past the limits of `docs/limits.md` is refused, within a cap on memory and on CPU time.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use integer_encoding::VarInt;

use crate::forged::{fixture, forge};
use crate::support::Scratch;

/// 2 GiB, and many times the CPU time that an unoptimised build takes. A busy machine changes neither.
const CAPS: &str = "ulimit -v 2097152; ulimit -t 30;";

pub fn assert_refused(scratch: &Scratch, script: &str, reason: &str) {
    let message = scratch.refused(&format!("{CAPS} {script}"), 1);
    assert!(message.contains(reason), "`{script}` said: {message}");
}

fn assert_file_refused(file: &[u8], reason: &str) {
    let scratch = Scratch::new();
    scratch.write("file", file);
    assert_refused(&scratch, "emberprof report file", reason);
}

#[test]
fn endless_input() {
    let scratch = Scratch::new();
    scratch.run("mkfifo pipe && printf '#!/bin/sh\\nexec yes' > talker && chmod +x talker");
    for (script, reason) in [
        ("emberprof report /dev/zero", "more than 256 MiB; if it is a profile, save it"),
        ("yes 'main;f 1' > pipe & emberprof report pipe", "more than 256 MiB"),
        ("emberprof mlprof ./talker", "more than 256 MiB"),
        ("emberprof mlprof -mlmon /dev/zero ./talker", "more than 256 MiB"),
        ("emberprof lookup /bin/sh < /dev/zero", "line 1 of standard input is over 16 MiB"),
        ("emberprof lookup /dev/zero 0", "not a regular file"),
    ] {
        assert_refused(&scratch, script, reason);
    }
}

#[test]
fn a_huge_file_of_no_format_is_told_by_its_start() {
    let script = "printf '\\377' > huge && truncate -s 700M huge && emberprof report huge";
    assert_refused(&Scratch::new(), script, "is not an emberprof profile");
}

#[test]
fn our_own_file_that_unpacks_or_expands_too_far() {
    let frames =
        |count: usize| forge::record("frames", &forge::columns(&[vec![0; count], vec![0; count], vec![2; count]]));
    let long_library = format!(r#"[{{"library": "{}"}}]"#, "x".repeat(1 << 20));
    for records in [
        vec![0; 70 << 20],
        frames(2 << 20),
        forge::record("objects", format!("[{}[]]", "[],".repeat(2 << 20)).as_bytes()),
        [forge::record("objects", long_library.as_bytes()), frames(10_000)].concat(),
    ] {
        assert_file_refused(&forge::file(&records, &[]), "unpacks to more than 256 times its size");
    }
    let inlined = format!("objects [{{}}]\nfunctions [{{}}]\nframes 0 0 0\nplaces {}", "0 0 0 0 0,".repeat(6000));
    let expanding = forge::from_text(&format!("{inlined}\nstacks {}", "0 0,".repeat(6000)));
    assert_file_refused(&expanding, "expand to more than 4194304 call paths");
}

#[test]
fn numbers_that_cannot_be_added() {
    let huge = 1u64 << 62;
    for (records, reason) in [
        (format!("samples 0 0 0 {huge} 1 0 0 0"), "its weights come to more than 2^62"),
        (format!("samples 0 0 0 1 {huge} 0 0 0"), "its counts"),
        (format!("samples 0 {} 0 1 1 0 0 0", 2 * huge + 2), "its times"),
        (r#"functions [{"file": 4294967296}]"#.to_owned(), "its contents are invalid"),
        (format!("totals 0 0 1 {huge} 0 0"), "its durations"),
        (format!(r#"flat {{"mutator": {huge}, "collector": 1}}"#), "its ticks"),
    ] {
        assert_file_refused(&forge::from_text(&(fixture("trace") + &records)), reason);
    }
    assert_file_refused(format!("a {huge}\nb 1").as_bytes(), "up to line 2 add up to more than 2^62");
}

#[test]
fn calls_that_unpack_or_nest_too_far() {
    let tables = [
        forge::record("run", br#"{"mode": "trace"}"#),
        forge::record("objects", b"[{}]"),
        forge::record("frames", &forge::columns(&[vec![0], vec![0], vec![0]])),
        forge::record("threads", b"[[0, {}]]"),
    ];
    let scratch = Scratch::new();
    for (entries, reason) in [((16 << 20) + 1, "a block of calls is too large"), ((8 << 20) + 1, "nest too deeply")] {
        let columns = [vec![4; entries], vec![0; entries], Vec::new()].map(|column| forge::packed_column(&column));
        scratch.write("emberprof.data", forge::file(&tables.concat(), &[[vec![0, 0], columns.concat()].concat()]));
        assert_refused(&scratch, "emberprof import emberprof.data -o /dev/null", reason);
    }
}

/// gzip that unpacks to `piece` so many times.
fn gzip(piece: &[u8], times: usize) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(piece).unwrap();
    encoder.finish().unwrap().repeat(times)
}

#[test]
fn pprof_that_unpacks_too_far() {
    let zeros = |megabytes| gzip(&vec![0; 1 << 20], megabytes);
    assert_file_refused(&zeros(100), "unpacks to more than 64 MiB");
    assert_file_refused(&zeros(10_000), "unpacks to more than 256 MiB");
    let long_string = [vec![6 << 3 | 2], (17usize << 20).encode_var_vec()].concat();
    assert_file_refused(&[gzip(&long_string, 1), zeros(17)].concat(), "an entry of over 4 MiB");
}

#[test]
fn pprof_of_too_many_entries() {
    assert_file_refused(
        &gzip(&[2 << 3 | 2, 0].repeat(1 << 20), 16),
        "more entries or call paths than a file of its size may",
    );
}

#[test]
fn a_small_file_that_claims_much_is_refused_in_little_memory() {
    let field = |number: u8, body: &[u8]| [&[number << 3 | 2], &body.len().encode_var_vec()[..], body].concat();
    let tables = [field(1, &[]), field(6, &[]), field(4, &[8, 1])].concat();
    let deep_sample = field(2, &[field(1, &vec![1; 4_000_000]), field(2, &[1])].concat());
    let zeros = |columns, rows| forge::columns(&vec![vec![0; rows]; columns]);
    let start = [forge::record("objects", b"[{}]"), forge::record("frames", &zeros(3, 1))].concat();
    let scratch = Scratch::new();
    for file in [
        gzip(&[tables, deep_sample].concat(), 1),
        gzip(&field(4, &[]).repeat(1 << 20), 8),
        gzip(&[b"a 1\n", "a;".repeat(4 << 20).as_bytes(), b"a 1"].concat(), 1),
        forge::file(&[start.clone(), forge::record("stacks", &zeros(2, 5 << 20))].concat(), &[]),
        forge::file(&[start, forge::record("samples", &zeros(8, 2 << 20))].concat(), &[]),
    ] {
        assert!(file.len() < 32 << 10);
        scratch.write("file", file);
        let message = scratch.refused("ulimit -d 200000; emberprof report file", 1);
        assert!(message.contains("--trust") || message.contains("unpack it first"), "{message}");
    }
}

#[test]
fn other_profilers_files_that_claim_much_are_refused_in_little_memory() {
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let long_name = format!("events: Ir\nfn=(1) {}\n", "x".repeat(1 << 20));
    let scratch = Scratch::new();
    for (start, piece, times) in [
        (&b"a 1 1.0: cycles:\n"[..], &b"\t1 f\n"[..], 1 << 20),
        (br#"{"nodes":[],"samples":["#, b"1,", 5 << 20),
        (br#"{"head":"#, br#"{"children":["#, 1 << 20),
        (b"[", br#"{"ph":"X","ts":1,"dur":1},"#, 300 << 10),
        (br#"{"shared":{"frames":[{"name":""}]},"profiles":[{"samples":[["#, b"0,", 2200 << 10),
        (br#"{"tick_interval":1,"cost_centres":["#, br#"{"id":1,"label":"","module":""},"#, 300 << 10),
        (long_name.as_bytes(), b"fn=(1)\n", 1 << 10),
        (b"heap profile:\nMAPPED_LIBRARIES:", b" ", 17 << 20),
        (&words(&[0, 3, 0, 1, 0]), &words(&[1, 0]), 1100 << 10),
        (br#"{"nodes":["#, b" ", 65 << 20),
    ] {
        scratch.write("file", [gzip(start, 1), gzip(&piece.repeat(times / 16), 16)].concat());
        let message = scratch.refused("ulimit -d 200000; emberprof report file", 1);
        assert!(message.contains("--trust") || message.contains("unpack it first"), "{message}");
    }
}

#[test]
fn a_uftrace_folder_of_too_many_inherited_calls_or_patterns() {
    let scratch = Scratch::new();
    let header = [&b"Ftrace!\0\x04\0\0\0\x28\0\x01\x02"[..], &[0; 24]].concat();
    scratch.write("info", &header);
    scratch.write("task.txt", "SESS timestamp=0 pid=1 sid=a exename=\"/p\"\nTASK timestamp=0 tid=1 pid=1\n");
    scratch.write("sid-a.map", "1000-2000 r-xp 0 0 0 /p\n");
    scratch.write("p.sym", "0 T fork\n");
    // Each entry is one deeper than the last.
    let entry = |depth: u64| [depth, 0x1000 << 16 | (depth % 1024) << 6 | 5 << 3].map(u64::to_le_bytes).concat();
    scratch.write("1.dat", (0..100_000).flat_map(entry).collect::<Vec<_>>());
    assert_refused(&scratch, "emberprof report .", "calls are open at its forks");

    scratch.write("info", [header, format!("argspec:{}", r"\w{100}@arg1;".repeat(10_000)).into()].concat());
    assert_refused(&scratch, "emberprof report .", "more than 100 patterns");
}

#[test]
fn expressions_that_nest_too_far() {
    let scratch = Scratch::new();
    for (flag, opening) in [("--keep", "(not "), ("--split", "(")] {
        let script = format!("{CAPS} emberprof report {flag} '{}'", opening.repeat(20_000));
        assert!(scratch.refused(&script, 2).contains("nest at most 100 deep"));
    }
}

#[test]
fn a_section_that_unpacks_too_far_is_left_out() {
    let scratch = Scratch::new();
    scratch.workload("calls.c");
    let address = scratch.run("nm calls | sed -n 's/ T fib$//p'");
    let with_lines = "objcopy --dump-section .debug_line=part calls && truncate -s $SIZE part && \
        objcopy --update-section .debug_line=part calls padded && objcopy --compress-debug-sections padded";
    let with_symbols = "objcopy --only-keep-debug calls part && truncate -s $SIZE part && xz -0 -f part && \
        objcopy --strip-all --add-section .gnu_debugdata=part.xz calls padded";
    for (build, wanted) in [(with_lines, "calls.c:"), (with_symbols, "fib")] {
        let is_found = ["1M", "65M"].map(|size| {
            scratch.run(&format!("SIZE={size}; {build}"));
            scratch.run(&format!("{CAPS} emberprof lookup padded {address}")).contains(wanted)
        });
        assert_eq!(is_found, [true, false], "{wanted}");
    }
}

#[test]
fn a_huge_source_file_is_left_out() {
    let scratch = Scratch::new();
    scratch.write("emberprof.data", forge::from_text(&fixture("cpu")));
    let is_shown = ["16M", "17M"].map(|size| {
        scratch.run(&format!("yes 'return 42;' | head -9 > A.java && truncate -s {size} A.java"));
        scratch.run(&format!("{CAPS} emberprof annotate --source --source-dir $PWD")).contains("return 42;")
    });
    assert_eq!(is_shown, [true, false]);
}
