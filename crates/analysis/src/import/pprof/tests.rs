use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::schema::{self, ValueType};
use super::{Error, read, recognises};
use emberprof_model::{Mode, Unit};

/// One sample in `f`, with a value of each of these types.
fn message(types: &[(&str, &str, i64)]) -> schema::Profile {
    let names = ["", "f"].into_iter().chain(types.iter().flat_map(|&(name, unit, _)| [name, unit]));
    let lines = vec![schema::Line { function: 7, line: 3 }];
    schema::Profile {
        sample_types: (1..=types.len() as u64).map(|at| ValueType { name: 2 * at, unit: 2 * at + 1 }).collect(),
        samples: vec![schema::Sample {
            locations: vec![5],
            values: types.iter().map(|it| it.2).collect(),
            labels: vec![],
        }],
        locations: vec![schema::Location { id: 5, lines, ..Default::default() }],
        functions: vec![schema::Function { id: 7, name: 1, ..Default::default() }],
        strings: names.map(Vec::from).collect(),
        ..Default::default()
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_last_value_is_the_weight_in_the_profiles_own_unit() {
    for (types, expected) in [
        (vec![("samples", "count", 2), ("cpu", "milliseconds", 20)], (Mode::Cpu, Unit::Nanoseconds, 20_000_000, 2)),
        (vec![("contentions", "count", 3), ("delay", "nanoseconds", 9)], (Mode::Event, Unit::Nanoseconds, 9, 3)),
        (vec![("space", "kilobytes", 2)], (Mode::Event, Unit::Bytes, 2048, 1)),
        (vec![("goroutine", "count", 4)], (Mode::Event, Unit::Count, 4, 4)),
    ] {
        let bytes = message(&types).encode_to_vec();
        assert!(recognises(&bytes));
        let profile = read(&bytes).unwrap();
        assert_eq!((profile.run.mode, profile.run.unit, profile.total(), profile.samples[0].count), expected);
    }
}

#[test]
fn text_is_not_taken_for_a_bare_message() {
    assert!(!recognises(b"\n\x02a 1\n"));
}

#[test]
fn a_difference_and_a_broken_reference_are_refused() {
    assert!(matches!(read(&message(&[("cpu", "nanoseconds", -1)]).encode_to_vec()), Err(Error::Negative)));
    let broken = schema::Profile { locations: Vec::new(), ..message(&[("cpu", "nanoseconds", 1)]) };
    assert!(matches!(read(&broken.encode_to_vec()), Err(Error::Invalid("a location is missing"))));
}

#[test]
fn a_damaged_file_is_refused_or_gives_named_frames() {
    let heap = schema::HEAP_TYPES.map(|(name, unit)| (name, unit, 8));
    let (whole, mut random, mut accepted) = (message(&heap).encode_to_vec(), fastrand::Rng::with_seed(1), 0);
    for _ in 0..5_000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..whole.len())] = random.u8(..);
        }
        if let Ok(profile) = read(&bytes) {
            assert!(profile.frames.iter().all(|frame| !frame.places.is_empty()));
            accepted += 1;
        }
    }
    assert!((100..4_900).contains(&accepted));
    let packed = gzip(&whole);
    assert!((0..packed.len()).all(|length| read(&packed[..length]).is_err()));
}
