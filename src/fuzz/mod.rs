//! The targets that `scripts/fuzz` links to libFuzzer, which `docs/fuzzing.md` describes.
//!
//! They are also compiled with the tests, so that they are linted and stay in step. They write into the current folder.

mod forge;
mod trial;

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use crate::cli;
use emberprof_analysis::import::{self, mlmon::Sources};
use emberprof_analysis::query::keep::{Expression, Pattern};
use emberprof_instrument::trace::{Role, ValueRule};
use emberprof_model::pattern::{Syntax, simple_name};
use emberprof_model::store;
use emberprof_model::{Profile, Run, StackEnd};
use emberprof_pipeline::{Event, EventKind, Host, Mapping, SampleEvent, Session, StackSource, Task, Timestamp};
use emberprof_symbols::binary::Binary;
use emberprof_symbols::demangle;
use emberprof_unwind::NoMemory;
use emberprof_unwind::arch::registers::{Register, Registers};
use emberprof_unwind::runtime::perf_map::Catalog;

/// libFuzzer's way in. `FUZZ_TARGET` says what the bytes are taken for.
#[allow(unsafe_code)]
#[unsafe(export_name = "LLVMFuzzerTestOneInput")]
unsafe extern "C" fn test_one_input(start: *const u8, length: usize) -> i32 {
    static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
        // A panic on a thread that names frames would otherwise be survived.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort()
        }));
        match std::env::var("FUZZ_TARGET").unwrap_or_default().as_str() {
            "profile" => profile,
            "perf" | "pprof" | "folded" | "script" | "json" | "jfr" | "callgrind" | "gperftools" => file,
            "uftrace" => uftrace,
            "mlmon" => mlmon,
            "jit" => jit,
            "typed" => typed,
            "binary" => binary,
            other => panic!("there is no target `{other}`"),
        }
    });
    // SAFETY: libFuzzer passes a buffer of this length, never a null one, and leaves it alone until we return.
    TARGET(unsafe { std::slice::from_raw_parts(start, length) });
    0
}

/// The text of a forged profile, which one of the commands reads.
fn profile(bytes: &[u8]) {
    let mut random = fastrand::Rng::with_seed(crc32fast::hash(bytes).into());
    let text = trial::with_extremes(&String::from_utf8_lossy(bytes), &mut random);
    let command = trial::COMMANDS[random.usize(..trial::COMMANDS.len())];
    eprintln!("emberprof {command}, on:\n{text}");
    fs::write("emberprof.data", forge::from_text(&text)).unwrap();
    drop(cli::run(["emberprof"].into_iter().chain(command.split(' ')).map(Into::into).collect()));
}

/// A file of any format.
fn file(bytes: &[u8]) {
    // The real one takes long to read.
    let perf = import::perf::Options { kallsyms: Some("kallsyms".into()), ..Default::default() };
    import::read_bytes(bytes.to_vec(), None, &import::Options { perf, ..Default::default() })
        .into_iter()
        .for_each(round_trip);
}

/// The files of a folder, each after a heading as `tail -v` writes it.
fn uftrace(bytes: &[u8]) {
    let folder = tempfile::tempdir_in(".").unwrap();
    static HEADING: LazyLock<regex::bytes::Regex> =
        LazyLock::new(|| regex::bytes::Regex::new(r"(?-u)\n?==> (\w[\w.-]{0,40}) <==\n").unwrap());
    for (heading, contents) in HEADING.captures_iter(bytes).zip(HEADING.split(bytes).skip(1)) {
        fs::write(folder.path().join(&*String::from_utf8_lossy(&heading[1])), contents).unwrap();
    }
    import::open(folder.path(), &import::Options::default()).into_iter().for_each(round_trip);
}

/// What an MLton program says of itself, a zero byte, and its `mlmon.out`.
fn mlmon(bytes: &[u8]) {
    let (answer, counts) = bytes.split_at(memchr::memchr(0, bytes).unwrap_or(0));
    let options = import::Options { program: Sources::parse(Path::new("prog"), answer).ok(), ..Default::default() };
    import::read_bytes(counts.iter().skip(1).copied().collect::<Vec<_>>(), None, &options)
        .into_iter()
        .for_each(round_trip);
}

/// An import has to be a profile that our own file can hold. What readers make of those is the `profile` target's matter.
fn round_trip(mut profile: Profile) {
    let (samples, mut writer) = (profile.samples.clone(), store::Writer::new(Vec::new()).unwrap());
    if let Some(calls) = &profile.trace.calls {
        store::calls::write(&**calls, profile.threads.len(), &mut writer).unwrap();
    }
    writer.write_profile(&mut profile).unwrap();
    let read = store::read(writer.finish().unwrap()).unwrap();
    assert!((&read.samples, &read.stacks, &read.frames) == (&samples, &profile.stacks, &profile.frames));
    if let Some(calls) = &read.trace.calls {
        assert!(read.threads.indices().flat_map(|thread| calls.events(thread)).all(|event| event.is_ok()));
    }
}

/// A jitdump or a perf map, which is asked about each of its own words.
fn jit(bytes: &[u8]) {
    let mut catalog = Catalog::default();
    if catalog.add_dump(bytes, u64::MAX).is_err() {
        catalog.add_map(bytes, 0);
    }
    let text = String::from_utf8_lossy(bytes);
    let written = text.split_whitespace().filter_map(|word| u64::from_str_radix(word, 16).ok());
    let mut session = session(None);
    let stack = session.table().target(Task::leader(1)).stack_of(StackEnd::Root, |table| {
        let frames = (0..).zip(words(bytes).chain(written));
        frames.filter_map(|(time, pc)| catalog.frame(pc, time % 3 > 0, 1 << (time % 64), &NoMemory, table)).collect()
    });
    session.stack(&stack);
    round_trip(session.builder.finish());
}

/// A session on a machine in which every mapping is of this binary.
fn session(binary: Option<Arc<Binary>>) -> Session {
    struct OneBinary(Option<Arc<Binary>>);

    impl Host for OneBinary {
        fn open(&self, _: Task, _: &Mapping) -> Option<Arc<Binary>> {
            self.0.clone()
        }
    }
    Session::new(Run::default(), Arc::new(OneBinary(binary)), Default::default(), None)
}

/// An expression, a pattern, an argument spec or a symbol.
fn typed(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for error in [text.parse::<Expression>().err(), text.parse::<Pattern>().err()].into_iter().flatten() {
        assert!(error.to_string().ends_with('^'));
    }
    drop(ValueRule::new(&text, Role::Arguments, Syntax::Regex));
    drop(ValueRule::new(&text, Role::Result, Syntax::Glob));
    simple_name(&demangle(&text).0);
}

/// A binary, in which stacks of garbage are unwound, and their frames named and kept.
fn binary(bytes: &[u8]) {
    const STACK: u64 = 0x7000_0000;
    let Ok(binary) = Binary::from_bytes("fuzzed", bytes.to_vec()).map(Arc::new) else { return };
    let Some(code) = binary.code_ranges().max_by_key(|range| range.end - range.start).filter(|it| !it.is_empty())
    else {
        return;
    };
    let Some(segment) = binary.segments().iter().find(|it| code.start.wrapping_sub(it.address) < it.size) else {
        return;
    };
    let mut session = session(Some(binary.clone()));
    let mut push = |kind| session.push(Event { time: Timestamp(0), task: Task::leader(1), kind });
    push(EventKind::Map(Mapping {
        start: segment.address,
        end: code.end,
        offset: segment.file_offset,
        ..Mapping::default()
    }));

    let mut random = fastrand::Rng::with_seed(1);
    let mut word = || if random.bool() { random.u64(code.clone()) } else { STACK + 8 * random.u64(..64) };
    let stack: Vec<u8> = (0..64).flat_map(|_| word().to_le_bytes()).collect();
    let starts: Vec<_> = binary.code_ranges().take(8).map(|range| range.start).chain((0..32).map(|_| word())).collect();
    for pc in starts {
        let mut registers = Registers::new(binary.arch(), pc, STACK);
        (0..7).for_each(|number| registers.set(Register(number), word()));
        push(EventKind::Sample(Box::new(SampleEvent::new(StackSource::Copy { registers, bytes: stack.clone() }, 1))));
    }
    session.end_part(Timestamp(0));
}

/// The eight bytes at each offset.
fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.array_windows().map(|&word| u64::from_le_bytes(word))
}
