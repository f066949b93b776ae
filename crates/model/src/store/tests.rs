use fastrand::Rng;

use super::*;
use crate::*;

fn pick<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

/// Adds a little of everything.
fn grow(builder: &mut Builder, random: &mut Rng) {
    let text = |random: &mut Rng| (0..random.usize(..12)).map(|_| random.char(..)).collect::<String>();
    let object =
        builder.object(CodeObject { library: text(random), compile_id: Some(random.u64(..)), ..Default::default() });
    let file = builder.file(&text(random));
    let life = Life { start: Some(random.u64(..1 << 40)), end: None, cpu_time: Some(random.u64(..1 << 40)) };
    let process = builder.process(Process { arguments: vec![text(random)], life, ..Default::default() });
    builder.update_process(ProcessId::new(0), Process { title: Some(text(random)), ..Default::default() });
    let thread = builder.thread(Thread { pid: random.u32(..), process_id: Some(process), life, ..Default::default() });
    builder.update_thread(ThreadId::new(0), Thread { name: text(random), ..Default::default() });
    builder.profile.run.lost += 1;
    builder.warn(text(random));
    let mut stack = StackId::EMPTY;
    for _ in 0..random.usize(1..20) {
        let function = builder.function(Function {
            name: text(random),
            file: random.bool().then_some(file),
            ..Default::default()
        });
        let (file, line) = (random.bool().then_some(file), random.bool().then(|| random.u32(..)));
        let places = vec![Place { function, file, line, bytecode: random.bool().then_some(0) }; random.usize(1..4)];
        let kind = pick(random, &[FrameKind::Exact, FrameKind::Return, FrameKind::Position]);
        let frame = builder.named_frame(Frame { object, address: random.u64(..), kind, places });
        let caller = StackId::new(random.usize(..builder.profile.stacks.count()));
        stack = builder.push(pick(random, &[stack, caller]), frame);
        let (end, activity) = (pick(random, &StackEnd::ALL), pick(random, &Activity::ALL));
        let sample = Sample::new(thread, random.u64(..1 << 60), stack, random.u64(..1 << 40));
        let labels =
            builder.labels((0..random.usize(..3)).map(|_| Label::new(pick(random, &["a", "b"]), text(random))));
        let any_span = random.u64(..1 << 40);
        let span = pick(random, &[0, sample.weight, any_span]);
        let number = builder.sample(Sample { end, activity, span, labels, count: random.u64(..9), ..sample });
        builder.free(SampleNumber(random.u64(..=number.0)), random.u64(..1 << 60));
    }
    let bytes = (0..random.usize(..50)).map(|_| random.u8(..)).collect();
    let labels = vec![(random.u64(..), text(random))];
    builder.profile.code.push(Code {
        object,
        address: random.u64(..1 << 47),
        bytes,
        lines: vec![],
        labels,
        data: vec![],
    });
    builder.profile.digests.push(SourceDigest { file, crc32: random.u32(..) });
    builder.profile.trace.totals.push(CallTotal {
        thread,
        stack,
        calls: 3,
        sum: random.u64(..99),
        least: 0,
        greatest: 9,
    });
}

/// A file that was flushed `flushes` times, and the same profile made without one.
fn example(seed: u64, flushes: usize) -> (Vec<u8>, Profile) {
    let (mut flushed, mut whole, mut writer) =
        (Builder::default(), Builder::default(), Writer::new(Vec::new()).unwrap());
    for step in 0..flushes as u64 {
        grow(&mut flushed, &mut Rng::with_seed(seed << 8 | step));
        grow(&mut whole, &mut Rng::with_seed(seed << 8 | step));
        writer.flush(&mut flushed).unwrap();
    }
    (writer.finish().unwrap(), whole.finish())
}

/// A file whose only chunk holds these records.
fn holding(records: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    chunk::write_header(&mut file).unwrap();
    chunk::write(&mut file, chunk::TABLES, &zstd::encode_all(records, 1).unwrap()).unwrap();
    chunk::write(&mut file, chunk::END, &[]).unwrap();
    file
}

#[test]
fn what_is_written_is_read() {
    for seed in 0..40 {
        let (file, expected) = example(seed, 1 + seed as usize % 5);
        assert_eq!(format!("{:?}", read(file).unwrap()), format!("{expected:?}"), "seed {seed}");
    }
}

#[test]
fn a_frame_can_be_named_after_it_was_written() {
    let (mut builder, mut writer) = (Builder::default(), Writer::new(Vec::new()).unwrap());
    let object = builder.object(CodeObject { library: "a.out".into(), ..Default::default() });
    let [late, never] = [0x10, 0x20].map(|address| builder.frame(object, address, FrameKind::Exact));
    writer.flush(&mut builder).unwrap();
    let function = builder.function(Function { name: "main".into(), ..Default::default() });
    builder.profile.frames[late].places.push(Place::in_function(function));
    writer.flush(&mut builder).unwrap();
    let profile = read(writer.finish().unwrap()).unwrap();
    let names = [late, never].map(|frame| &*profile.functions[profile.frames[frame].places[0].function].name);
    assert_eq!(names, ["main", "a.out+0x20"]);
}

#[test]
fn a_cut_or_a_flip_at_any_byte_gives_whole_flushes_and_a_warning_or_an_error() {
    let (file, _) = example(1, 3);
    let counts = [1, 2, 3].map(|flushes| example(1, flushes).1.samples.len());
    let mut readable = 0;
    for at in 0..file.len() {
        let mut flipped = file.clone();
        flipped[at] ^= 1 << (at % 8);
        for profile in [file[..at].to_vec(), flipped].into_iter().flat_map(read) {
            assert!(counts.contains(&profile.samples.len()) && profile.warnings.len() == 1, "at {at}");
            readable += 1;
        }
    }
    assert!(readable > file.len() / 2);
}

#[test]
fn records_with_true_checksums_and_false_contents_never_give_a_broken_profile() {
    let (file, _) = example(2, 1);
    let (mut records, mut random) = (Vec::new(), Rng::with_seed(3));
    let packed = &file[chunk::scan(&file).unwrap().whole[0].1.clone()];
    // The stream has no end, so the decoder stops with an error after the last record.
    std::io::Read::read_to_end(&mut zstd::Decoder::new(packed).unwrap(), &mut records).unwrap_err();
    let mut accepted = 0;
    for _ in 0..3000 {
        let mut mutated = records.clone();
        for _ in 0..random.usize(1..4) {
            let choices = [0, 1, b'9', 0x7f, 0xff, random.u8(..)];
            mutated[random.usize(..records.len())] = pick(&mut random, &choices);
        }
        let Ok(profile) = read(holding(&mutated)) else { continue };
        for sample in &profile.samples {
            let named = profile.places(sample.stack).filter(|place| place.function < profile.functions.len());
            assert!(named.count() >= profile.stacks.frames(sample.stack).count());
            assert!(sample.thread < profile.threads.len());
        }
        accepted += 1;
    }
    assert!((100..2900).contains(&accepted), "{accepted}");
}

#[test]
fn unknown_records_and_chunks_are_skipped_but_a_newer_version_is_refused() {
    let mut file = holding(&[99, 3, 1, 2, 3]);
    file.truncate(file.len() - 12);
    chunk::write(&mut file, *b"NEXT", b"later").unwrap();
    chunk::write(&mut file, chunk::END, &[]).unwrap();
    assert_eq!(read(file.clone()).unwrap().warnings, [""; 0]);

    file[8] += 1;
    let sum = crc32fast::hash(&file[..12]).to_le_bytes();
    file[12..16].copy_from_slice(&sum);
    assert!(matches!(read(file), Err(Error::Newer(version)) if version == VERSION + 1));
}

#[test]
fn tables_that_pack_into_nothing_are_padded_until_they_can_be_read() {
    let mut builder = Builder::default();
    let frame = builder.placeholder(CodeObject::default(), 0, FrameKind::Exact);
    let mut profile = builder.finish();
    profile.frames[frame].places = profile.frames[frame].places.repeat(1000);
    (0..5000).fold(StackId::EMPTY, |caller, _| profile.stacks.add(caller, frame));
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.write_profile(&mut profile).unwrap();
    let file = writer.finish().unwrap();
    let most_paths = limits::allowance(file.len()) / limits::PATH_CHARGE;
    assert!((5_000_000..5_010_000).contains(&most_paths), "{most_paths}");
    assert_eq!(read(file).unwrap().check_bounds(most_paths), Ok(()));
}

#[test]
fn waits_of_the_first_release_get_their_spans_from_eight_columns() {
    let first_release = |method: &str| {
        let mut records = Vec::new();
        let mut record = |kind, body: &[u8]| {
            columns::put(&mut records, kind);
            columns::put_bytes(&mut records, body);
        };
        record(tables::kind::RUN, format!(r#"{{"mode":"wall","method":"{method}","duration":900}}"#).as_bytes());
        record(tables::kind::THREADS, br#"[[0,{"pid":7,"tid":7,"name":"a","process":"a"}]]"#);
        // Thread, twice the step in time, stack, weight, count, end, activity and time of freeing.
        record(tables::kind::SAMPLES, &columns::encode([[0, 200, 0, 100, 1, 0, 0, 0], [0, 100, 0, 700, 7, 0, 1, 0]]));
        let samples = read(holding(&records)).unwrap().samples;
        samples.iter().map(|it| (it.time, it.span, it.weight, it.activity, it.labels)).collect::<Vec<_>>()
    };
    let running = (100, 0, 100, Activity::Running, LabelSetId::EMPTY);
    let waiting = |span| (150, span, 700, Activity::Blocked, LabelSetId::EMPTY);
    assert_eq!(first_release("holds"), [running, waiting(700)]);
    assert_eq!(first_release("perf events"), [running, waiting(0)]);
}
