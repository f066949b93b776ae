use super::merge::interleave;
use super::*;
use crate::Walked;
use emberprof_model::{Arch, FrameId};

/// Merges native frames, of which `*` is the evaluator, with calls, of which a digit begins a run and a capital is the
/// C function of that letter. All are written outermost first.
fn merged(native: &str, calls: &str, is_whole: bool) -> String {
    let id = |name: u8| FrameId::from_raw(name.into());
    let native: Vec<_> = native.bytes().rev().collect();
    let frames: Vec<_> = native.iter().map(|&name| Walked { frame: id(name), pc: 0, sp: 0 }).collect();
    let evaluation = |index| Evaluation { regs: Registers::new(Arch::X86_64, 0, 0), index };
    let evaluations: Vec<_> = (0..native.len()).filter(|&index| native[index] == b'*').map(evaluation).collect();
    let call = |name: u8| match name {
        b'A'..=b'Z' => Call::new(Some(id(name)), Entry::Builtin(name.to_ascii_lowercase().into())),
        _ => Call::interpreted(Some(id(name)), name.is_ascii_digit()),
    };
    let mut calls: Vec<_> = calls.bytes().rev().map(call).collect();
    pair(&mut calls, &evaluations, is_whole);
    let is_shown: Vec<_> = native.iter().map(|&name| name != b'*').collect();
    let functions: Vec<_> = native.iter().map(|&name| Some(name.into())).collect();
    interleave(&frames, &is_shown, &functions, &calls).iter().rev().map(|it| it.frame.raw() as u8 as char).collect()
}

#[test]
fn calls_stand_where_the_native_frames_ran_them() {
    for (case, native, calls, is_whole, expected) in [
        ("a callback", "m*e*s", "1+E2-", true, "m1+Ee2-s"),
        ("C calls a function that is C too", "m*ehf", "1EF", true, "m1EehFf"),
        ("a C function that has jumped away", "m*x", "1E", true, "m1Ex"),
        ("an evaluator on its way out", "m*e*", "1E", true, "m1Ee"),
        ("a run on its way in", "m*e*f", "1E2F3", true, "m1Ee2Ff3"),
        ("a fiber, whose resumer's frames are elsewhere", "t*e*", "1+2E3", false, "t1+2Ee3"),
        ("a C function below all runs", "mhk*", "E1", true, "mhkE1"),
        ("no evaluator was reached", "s", "1+2", false, "1+2s"),
    ] {
        assert_eq!(merged(native, calls, is_whole), expected, "{case}");
    }
}

#[test]
fn a_reused_address_is_read_anew() {
    let mut cache = Cache::default();
    let mut reads = 0;
    for (identity, expected_reads) in [("a", 1), ("a", 1), ("b", 2)] {
        cache.begin_walk();
        let read = |name: &&str| {
            reads += 1;
            Some(name.to_uppercase())
        };
        assert_eq!(*cache.get(8, || Some(identity), read).unwrap().1, identity.to_uppercase());
        assert_eq!(reads, expected_reads);
    }
}
