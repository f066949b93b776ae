//! A recording small enough to damage in every way, written as the JDK would.

use integer_encoding::VarInt;

use crate::import::tests::{folded, read};

/// A type's name and its fields, each as `NAME:TYPE`, with `*` after a constant and `[` after an array. Its id is its
/// position here plus two.
const TYPES: [(&str, &str); 11] = [
    ("long", ""),
    ("boolean", ""),
    ("java.lang.String", ""),
    ("Symbol", "string:4"),
    ("Class", "name:5*"),
    ("Method", "type:6* name:4"),
    ("Frame", "method:7* lineNumber:2 type:4"),
    ("Trace", "truncated:3 frames:8["),
    ("jdk.ExecutionSample", "startTime:2 stackTrace:9*"),
    ("jdk.ActiveSetting", "startTime:2 id:2 name:4 value:4"),
    ("jdk.ObjectAllocationInNewTLAB", "startTime:2 stackTrace:9* objectClass:6* tlabSize:2"),
];

fn numbers(numbers: &[usize]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.encode_var_vec()).collect()
}

fn text(text: &str) -> Vec<u8> {
    [numbers(&[3, text.len()]), text.into()].concat()
}

/// The size takes four bytes, however small it is.
fn event(parts: &[Vec<u8>]) -> Vec<u8> {
    let size = 4 + parts.concat().len();
    [vec![size as u8 | 0x80, (size >> 7) as u8 | 0x80, 0x80, 0], parts.concat()].concat()
}

fn metadata(types: &[(&str, &str)]) -> Vec<u8> {
    let mut strings: Vec<String> = Vec::new();
    let mut element = |tag: &str, attributes: &[(&str, &str)], children: usize| {
        let mut index = |string: &str| {
            strings.push(string.to_owned());
            strings.len() - 1
        };
        let start = [index(tag), attributes.len()];
        let pairs: Vec<_> = attributes.iter().flat_map(|(key, value)| [index(key), index(value)]).collect();
        numbers(&[&start[..], &pairs, &[children]].concat())
    };
    let mut tree = element("root", &[], types.len());
    for (id, (name, fields)) in (2..).zip(types) {
        tree.extend(element("class", &[("name", name), ("id", &id.to_string())], fields.split_whitespace().count()));
        for (name, kind) in fields.split_whitespace().map(|field| field.split_once(':').unwrap()) {
            let mut attributes = vec![("name", name), ("class", kind.trim_end_matches(['*', '[']))];
            attributes.extend(kind.ends_with('*').then_some(("constantPool", "true")));
            attributes.extend(kind.ends_with('[').then_some(("dimension", "1")));
            tree.extend(element("field", &attributes, 0));
        }
    }
    event(&[numbers(&[0, 0, 0, 0, strings.len()]), strings.iter().flat_map(|it| text(it)).collect(), tree])
}

fn chunk(events: &[Vec<u8>]) -> Vec<u8> {
    let size = 68 + events.concat().len() as u64;
    let words = [size, 0, 0, 1 << 60, 1000, 0, 1_000_000].map(u64::to_be_bytes).concat();
    [&b"FLR\0\0\x02\0\x01"[..], &words, &[0, 0, 0, 1], &events.concat()].concat()
}

pub fn recording() -> Vec<u8> {
    let constants = event(&[
        numbers(&[1, 0, 0, 0, 0, 4]),
        [numbers(&[5, 2, 1]), text("app/Main$Inner"), numbers(&[2]), text("[[I")].concat(),
        numbers(&[6, 2, 1, 1, 2, 2]),
        [numbers(&[7, 2, 1, 1]), text("main"), numbers(&[2, 1]), text("hot")].concat(),
        [numbers(&[9, 2, 1, 0, 2, 2, 9]), text("Inlined"), numbers(&[1, 4]), text("JIT compiled")].concat(),
        [numbers(&[2, 1, 1, 2, 9]), text("Inlined")].concat(),
    ]);
    let period = |since, period| event(&[numbers(&[11, since, 10]), text("period"), text(period)]);
    let sample = |time, stack| event(&[numbers(&[10, time, stack])]);
    let allocation = event(&[numbers(&[12, 7, 1, 2, 4096])]);
    let events =
        [metadata(&TYPES), constants, period(0, "20 ms"), sample(5, 1), sample(30, 2), period(20, "1 ms"), allocation];
    chunk(&events)
}

#[test]
fn a_sample_weighs_the_period_of_its_time_and_chunks_add_up() {
    let stacks =
        "[cut: depth limit reached];app.Main$Inner.hot 2000000\napp.Main$Inner.main;app.Main$Inner.hot 40000000\n";
    let profile = read(&recording().repeat(2), None).unwrap();
    assert_eq!(folded(&profile), stacks);
    assert_eq!(profile.files.raw, ["app/Main.java"]);
    assert_eq!(profile.run.duration, 25_000);
}

#[test]
fn an_allocation_weighs_its_buffer_and_has_its_type() {
    let profile = read(&recording(), Some("alloc")).unwrap();
    assert_eq!((profile.total(), profile.labels.value(profile.samples[0].labels, "type")), (4096, Some("int[][]")));
}

#[test]
fn types_that_hold_themselves_or_multiply_are_refused() {
    let sample = ("jdk.ExecutionSample", "a:3 startTime:2");
    let fields: Vec<String> = (4..18).map(|id| format!("a:{id} ").repeat(8)).collect();
    let multiplying = [sample].into_iter().chain(fields.iter().map(|it| ("T", &**it))).chain([("Empty", "")]);
    for (types, reason) in [(vec![sample, ("Loop", "a:3")], "nests too deeply"), (multiplying.collect(), "--trust")] {
        let message = read(&chunk(&[metadata(&types), event(&[numbers(&[2, 0])])]), None).unwrap_err();
        assert!(message.contains(reason), "{message}");
    }
}
