//! Other profilers' formats, on files small enough to work out by hand. `tests/it/importing.rs` has real ones.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::mlmon::FlatGraph;
use super::{CUT_SHORT, Options, jfr, perf, read_bytes};
use emberprof_model::{Profile, StackEnd};

macro_rules! fixture {
    ($name:literal) => {
        include_str!(concat!("../../../../tests/fixtures/foreign/", $name))
    };
}

const PERF_SCRIPT: &str = fixture!("perf-script.txt");
const CALLGRIND: &str = fixture!("callgrind.out");
const SPEEDSCOPE: &str = fixture!("speedscope.json");
const CPU_PROFILE: &str = fixture!("v8.cpuprofile");

/// A file, the event to show, and its stacks.
const CASES: [(&str, Option<&str>, &str); 15] = [
    (
        PERF_SCRIPT,
        None,
        "[cut: no unwind information];write;libz.so.1+0x2724;schedule 500\nns::main();f<void (int)>;mix 1000\n",
    ),
    (PERF_SCRIPT, Some("PAGE-FAULTS"), "main 2\n"),
    (CPU_PROFILE, None, "(garbage collector) 10000\n<anonymous app.js:1> 20000\n<anonymous app.js:1>;hot 60000\n"),
    (fixture!("v8.heapprofile"), None, "keep 8\nmain 100\nmain;keep 4096\n"),
    (fixture!("trace-events.json"), None, "main 4750\nmain;emit 1750\nmain;parse 3500\nunended 4000\n"),
    (fixture!("trace-samples.json"), None, "main 2000\nmain;hot 7000\n"),
    (SPEEDSCOPE, None, "hot 10000000\nmain 2000000\nmain;hot 1500000\n"),
    (SPEEDSCOPE, Some("calls"), "main 2\nmain;hot 7\n"),
    (SPEEDSCOPE, Some("samples"), "main 500000\n"),
    (fixture!("ghc.prof"), None, "MAIN;GC 2000000\nMAIN;IDLE 99000000\nMAIN;Main.go' 5000000\n"),
    (fixture!("ghc.prof"), Some("alloc"), "MAIN 8\nMAIN;Main.go' 64\n"),
    (CALLGRIND, None, "f<'a'> 30\nmain 6\n"),
    (CALLGRIND, Some("dr"), "f<'a'> 5\nmain 1\n"),
    (fixture!("tcmalloc.heap"), None, "app+0x3020;[unknown code]+0x9000 128\napp+0x3020;app+0x3010 4096\n"),
    // Blocks as large as the interval are sampled with a chance of 1 - 1/e.
    (fixture!("jemalloc.heap"), None, "app+0x3010 3240\n"),
];

pub fn read(bytes: &[u8], event: Option<&str>) -> Result<Profile, String> {
    let perf = perf::Options { event: event.map(str::to_owned), ..Default::default() };
    read_bytes(bytes.to_vec(), None, &Options { perf, ..Default::default() }).map_err(|cause| cause.to_string())
}

pub fn folded(profile: &Profile) -> String {
    let mut out = Vec::new();
    crate::export::folded::write(profile, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// gperftools' CPU profile, with words of so many bytes.
fn cpu_profile(size: usize) -> Vec<u8> {
    let words = [0u64, 3, 0, 10_000, 0, 2, 3, 0x1010, 0x1010, 0x1020, 1, 1, 0x1030, 0, 1, 0];
    let words = words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size));
    words.chain(*b"1000-2000 r-xp 0 00:00 7 /no/such/app\n").collect()
}

fn every_file() -> Vec<Vec<u8>> {
    let mut files: Vec<_> = CASES.iter().map(|case| case.0.as_bytes().to_vec()).collect();
    files.dedup();
    files.extend([cpu_profile(8), jfr::tests::recording()]);
    files
}

#[test]
fn each_text_gives_its_stacks_however_it_was_saved() {
    for (text, event, stacks) in CASES {
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            text.into(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
            format!("\n{}", text.replace('\t', "        ").trim_end()).into(),
            text.replace('\n', "\n\n").into(),
            utf16,
            gzip(text.as_bytes()),
            zstd::encode_all(text.as_bytes(), 1).unwrap(),
        ] {
            let profile = read(&saved, event).unwrap_or_else(|error| panic!("{error}: {text}"));
            assert_eq!(folded(&profile), stacks);
            assert!(profile.warnings.iter().all(|it| it.starts_with("/no/such")), "{:?}", profile.warnings);
        }
    }
}

#[test]
fn gperftools_cpu_profile_of_either_word_size() {
    for size in [4, 8] {
        let profile = read(&cpu_profile(size), None).unwrap();
        assert_eq!(folded(&profile), "app+0x20;app+0x10 20000000\napp+0x30 10000000\n");
    }
}

#[test]
fn perf_script_gives_threads_lines_and_losses() {
    let profile = read(PERF_SCRIPT.as_bytes(), None).unwrap();
    let threads: Vec<_> = profile.threads.iter().map(|it| (it.pid, it.tid, &*it.name, &*it.process)).collect();
    assert_eq!(threads, [(7, 8, "my app:1", "app"), (7, 7, "app", "app")]);
    let lines: Vec<_> = profile.places(profile.samples[0].stack).map(|place| place.line).collect();
    assert_eq!(lines, [Some(9), Some(14), None]);
    assert_eq!((profile.run.lost, profile.run.duration), (3, 1_999_000));
}

#[test]
fn perf_script_sums_events_only_if_they_count_apart() {
    let total = |events: [&str; 2]| {
        let lines = events.map(|event| format!("a 1 1.0:         10 {event}:             1000 f (/a)\n"));
        read(lines.concat().as_bytes(), None).unwrap().total()
    };
    let pairs = [["cycles:u", "cycles:k"], ["cpu_core/cycles/", "cpu_atom/cycles/"], ["cycles", "cycles:u"]];
    assert_eq!(pairs.map(total), [20, 20, 10]);
}

#[test]
fn callgrind_counts_a_recursion_once_whether_or_not_its_depths_are_apart() {
    let flat = "events: Ir\nfn=main\n1 6\ncfn=f\ncalls=1 3\n1 30\nfn=f\n3 30\ncfn=f\ncalls=4 3\n3 65\n";
    for text in [CALLGRIND, flat] {
        let graph = FlatGraph::of(&read(text.as_bytes(), None).unwrap()).unwrap();
        assert_eq!(Vec::from_iter(graph.names.iter().map(|it| (it.counts.own, it.counts.stack))), [(6, 36), (30, 30)]);
    }
}

#[test]
fn a_tree_may_be_deeper_than_a_parser_can_recurse() {
    let node = r#"{"callFrame":{"functionName":"f"},"selfSize":1,"children":["#;
    let profile =
        read(format!(r#"{{"head":{}{}}}"#, node.repeat(20_000), "]}".repeat(20_000)).as_bytes(), None).unwrap();
    assert_eq!((profile.total(), profile.stacks.count()), (20_000, 20_001));
    assert!(profile.samples.iter().all(|sample| sample.end == StackEnd::NotRecorded));
}

#[test]
fn what_is_wrong_is_named() {
    for (text, event, reason) in [
        (CALLGRIND.replace("+4 +1 4", "+4 +1 4,000"), None, "a callgrind file, but damaged: line 11 has `4,000`"),
        (CALLGRIND.into(), Some("cycles"), "has no event `cycles`; it has Ir, Dr"),
        (CPU_PROFILE.replace("[3,2,4,3]", "[3,2,9,3]"), None, "node 9 is missing"),
        (CPU_PROFILE.replace("[3]", "[3,1]"), None, "among its own callers"),
        (SPEEDSCOPE.replace("[[1]]", "[[2]]"), None, "a frame is missing at byte"),
        (r#"{"traceEvents":[{"ph":"C","ts":1}]}"#.into(), None, "has no slices"),
        (r#"{"name":"app"}"#.into(), None, "it is JSON, but not a profile"),
        (r#"[{"name":"app"}]"#.into(), None, "it is JSON, but not a profile"),
        (r#"{"snapshot":{},"nodes":[1]}"#.into(), None, "a V8 heap snapshot, which emberprof does not read; run node"),
        ("desc: (none)\ncmd: ./a\ntime_unit: i\n".into(), None, "Massif's output"),
        ("heap profile: 1: 8 [1: 8] @ heap/1048576\n".into(), None, "a Go profile as text"),
    ] {
        let message = read(text.as_bytes(), event).unwrap_err();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn folded_stacks_are_not_taken_for_anything_else() {
    for text in ["{main};f 1", "[unknown];f 1", "\tadd 1", "main;f                     1", "events 1", "v a;X 1"] {
        assert_eq!(read(text.as_bytes(), None).unwrap().run.producer, "folded stacks", "{text}");
    }
    let lines: String = (0..10_000).map(|line| format!("f{line} 1000\n")).collect();
    let packed = gzip(lines.as_bytes());
    for length in packed.len() / 2..packed.len() / 2 + 8 {
        let profile = read(&packed[..length], None).unwrap();
        assert!(profile.samples.iter().all(|sample| sample.weight == 1000) && profile.warnings == [CUT_SHORT]);
    }
}

#[test]
fn a_cut_file_has_no_name_that_the_whole_one_lacks() {
    for file in every_file() {
        let whole = read(&file, None).unwrap();
        let mut warned = 0;
        for profile in (1..file.len()).filter_map(|length| read(&file[..length], None).ok()) {
            let is_known = |name: &str| whole.functions.iter().any(|it| it.name == name) || name.contains("+0x");
            let shown = profile.samples.iter().flat_map(|sample| profile.places(sample.stack));
            let strangers: Vec<_> =
                shown.map(|it| &profile.functions[it.function].name).filter(|it| !is_known(it)).collect();
            let is_warned = profile.warnings.iter().any(|warning| warning == CUT_SHORT);
            assert!(strangers.is_empty() || !is_warned || whole.run.producer == "JFR", "{strangers:?}");
            warned += usize::from(is_warned);
        }
        assert!(warned > 10, "{}", whole.run.producer);
    }
}

#[test]
fn garbage_is_refused_or_gives_a_sound_profile() {
    let extremes = ["-1", "0", "1e308", "4294967296", "9223372036854775807", "18446744073709551615", "null", "é"];
    let mut random = fastrand::Rng::with_seed(1);
    for file in every_file() {
        let mut accepted = 0;
        for _ in 0..1000 {
            let mut bytes = file.clone();
            for _ in 0..random.usize(1..4) {
                let (at, from) = (random.usize(..bytes.len()), random.usize(..file.len()));
                let digit = bytes[at..].iter().position(u8::is_ascii_digit).map_or(at, |offset| at + offset);
                match random.u8(..4) {
                    0 => bytes[at] = random.u8(..),
                    1 => _ = bytes.splice(digit..=digit, random.choice(extremes).unwrap().bytes()),
                    2 => _ = bytes.splice(at..at, file[from..].iter().take(random.usize(..40)).copied()),
                    _ => _ = bytes.drain(at..bytes.len().min(at + random.usize(..20))),
                }
            }
            let Ok(profile) = read(&bytes, None) else { continue };
            let weights: u64 =
                folded(&profile).lines().map(|it| it.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
            assert_eq!(profile.total(), weights);
            for (calls, thread) in
                profile.trace.calls.iter().flat_map(|it| profile.threads.indices().map(move |id| (it, id)))
            {
                assert!(calls.events(thread).map(|event| event.unwrap().time).is_sorted());
            }
            accepted += 1;
        }
        assert!(accepted > 20);
    }
}
