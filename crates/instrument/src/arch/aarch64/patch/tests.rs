//! The patcher on aarch64 code, without running any, so that every host can test it.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Arc;

use super::instruction::Instruction;
use super::*;
use crate::abi::patch::{Extent, Point, Site};
use crate::arch::aarch64::INSTRUCTION_SET;
use crate::arch::aarch64::encode::NOP;
use crate::arch::aarch64::probe::extended;
use emberprof_symbols::binary::Binary;
use emberprof_unwind::arch::aarch64::instruction::Op;

/// Further from the code than any branch but `b` and `bl` reaches.
const ORIGIN: u64 = 100 << 20;

/// Wants every point, and lists those that it is given.
#[derive(Default)]
struct Everything(Vec<Site>);

impl Hooks<Code, CallTarget> for Everything {
    fn wants(&self, _: usize, _: Point) -> bool {
        true
    }

    fn emit(&mut self, site: Site, code: &mut Code) {
        self.0.push(site);
        code.push(NOP);
    }

    fn emit_with_target(&mut self, site: Site, _: &CallTarget, code: &mut Code) {
        self.emit(site, code);
    }
}

fn plan_all(survey: &Survey) -> (Patch, Vec<(usize, Refusal)>, Vec<Site>) {
    let mut hooks = Everything::default();
    let (patch, refused) = plan(survey, &Vec::from_iter(0..survey.facts.len()), &mut hooks);
    (patch, refused, hooks.0)
}

/// Where an instruction can lead, but for a call's return.
fn successors(step: &Instruction) -> Vec<u64> {
    match step.op {
        Op::Jump(target) | Op::Call(Some(target)) => vec![target],
        Op::Branch(target) => vec![target, step.address + 4],
        Op::Call(None) | Op::JumpTo(_) | Op::Return(_) | Op::Trap => vec![],
        _ => vec![step.address + 4],
    }
}

/// Requires that no landing pad is replaced, and that each trampoline leads where the instruction in its place did, and
/// makes the address that it did.
fn assert_equivalent(image: &Image, patch: &Patch) {
    let trampolines = patch.trampolines(ORIGIN, 0);
    let moved = Image { segments: vec![(ORIGIN, &trampolines)], ..Image::default() };
    let at = |image: &Image, address: u64| decode(image, address..address.saturating_add(4)).next();
    let past_pads = |address: u64| {
        (address..).step_by(4).find(|&at_pad| at(image, at_pad).is_none_or(|step| !step.is_landing_pad()))
    };
    let [edits] = patch.stages(ORIGIN);
    let heads = edits.iter().map(|edit| {
        let (head, original) = (
            Image { segments: vec![(edit.address, &edit.bytes)], ..Image::default() },
            at(image, edit.address).unwrap(),
        );
        let head = at(&head, edit.address).unwrap();
        assert!(!original.is_landing_pad() && head.is_call() == original.is_call(), "{:#x}", edit.address);
        (successors(&head)[0], original)
    });
    let heads: BTreeMap<_, _> = heads.collect();
    assert_eq!(heads.len(), edits.len());
    let is_system_call = |address: u64| !image.system_calls_in(&(address..address + 8)).is_empty();
    for (&start, original) in heads.iter().filter(|(_, original)| !is_system_call(original.address)) {
        let (mut pending, mut exits, mut made) = (vec![start], BTreeSet::new(), None);
        while let Some(address) = pending.pop() {
            let step = at(&moved, address).unwrap();
            made = match step.op {
                Op::Add { amount, .. } if step.word != original.word => made.map(|page: u64| page + amount as u64),
                _ => made.or(step.taken_address()),
            };
            for next in successors(&step) {
                match heads.range(..=next).next_back().filter(|_| at(&moved, next).is_some()) {
                    Some((&owner, _)) if owner == start && next > address => pending.push(next),
                    Some((_, other)) => _ = exits.insert(past_pads(other.address)),
                    None => _ = exits.insert(past_pads(next)),
                }
            }
        }
        let case = format!("{:#x} at {:#x}", original.word, original.address);
        assert_eq!(exits, successors(original).into_iter().map(past_pads).collect(), "{case}");
        let is_loaded = original.word >> 30 != 3 && (original.is_vector() || original.destination() != 31);
        let literal = original.literal().filter(|_| is_loaded).map(|literal| literal.start);
        assert_eq!(made, original.taken_address().or(literal), "{case}");
    }
}

#[test]
fn each_shape_gets_its_hooks_and_keeps_its_pads_and_data() {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/arch/aarch64/patch/shapes.s");
    let flags = "--target=aarch64-linux-gnu -nostdlib -shared -fuse-ld=lld -o -";
    let linked = Command::new("clang").args(flags.split(' ')).arg(source).output().unwrap();
    assert!(linked.status.success(), "{}", String::from_utf8_lossy(&linked.stderr));
    let binary = Arc::new(Binary::from_bytes("shapes", linked.stdout).unwrap());
    let survey = Survey::new(crate::image::for_processor(&binary, &INSTRUCTION_SET).0);
    let (patch, refused, sites) = plan_all(&survey);
    assert_equivalent(&survey.image, &patch);
    assert!(refused.is_empty() && !patch.misses_calls(true) && patch.misses_calls(false), "{refused:?}");
    // The indexes of the instructions that are replaced, and the hooks.
    for (name, replaced, points) in [
        ("lone_return", &[0][..], "Entry Return"),
        ("padded", &[1, 2], "Entry Return"),
        ("signed_calls", &[1, 2, 3, 4, 6], "Entry Call AfterCall Call AfterCall Return"),
        ("signed_loop", &[1, 3, 4], "Entry Return"),
        ("page_first", &[0, 3], "Entry Return"),
        ("table_inside", &[0, 3], "Entry Return"),
        ("literal_first", &[0, 2], "Entry Return"),
        ("vector_literal_first", &[0, 3], "Entry Return"),
        ("branch_first", &[0, 1, 2], "Entry TailCall TailCall TailCall"),
        ("add_exclusively", &[0, 3, 5], "Entry Return"),
        ("switches", &[0, 5, 7], "Entry Return TailCall"),
        ("through_pointers", &[0, 2, 3, 5], "Entry PointerCall AfterCall TailCall PointerJump"),
        ("mended", &[0, 2], "Entry Return"),
        ("veneer", &[], ""),
        ("any_system_call", &[0, 2], "Entry Return"),
        ("exits", &[0, 1], "Entry"),
        ("writes", &[0, 2], "Entry Return"),
    ] {
        let range = binary.symbol(name).unwrap().range();
        let edits = patch.edits.iter().filter(|(address, ..)| range.contains(address));
        let edits: Vec<_> = edits.map(|(address, ..)| (address - range.start) / 4).collect();
        let own = sites.iter().filter(|site| Some(site.function) == survey.image.function_starting(range.start));
        let found: Vec<_> = own.map(|site| format!("{:?}", site.point).split('(').next().unwrap().to_owned()).collect();
        assert_eq!((&edits[..], &*found.join(" ")), (replaced, points), "{name}");
    }
}

/// `EMBERPROF_AARCH64_BINARIES` lists more to try, and `--nocapture` shows the shares.
#[test]
fn nearly_every_function_of_a_real_binary_is_patched() {
    let libc = if cfg!(target_arch = "aarch64") { "/lib/aarch64-linux-gnu" } else { "/usr/aarch64-linux-gnu/lib" };
    let paths = format!("{libc}/libc.so.6 {}", std::env::var("EMBERPROF_AARCH64_BINARIES").unwrap_or_default());
    for path in paths.split_whitespace() {
        let binary = Arc::new(Binary::open(path).unwrap());
        let survey = Survey::new(crate::image::for_processor(&binary, &INSTRUCTION_SET).0);
        let (patch, refused, _) = plan_all(&survey);
        assert_equivalent(&survey.image, &patch);
        let functions = survey.facts.iter().filter(|facts| !facts.fragment).count();
        println!("{path}: {} of {functions} functions, but not {refused:?}", functions - refused.len());
        assert!(functions > 2000 && refused.len() * 100 < functions && !patch.misses_calls(true), "{path}");
    }
}

#[test]
fn any_words_can_be_planned() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut edits = 0;
    for _ in 0..2000 {
        // Branches of each kind that stay near, returns, landing pads, addresses and literals, among any other words.
        let mut word = || {
            let branch =
                random.choice([0x1400_0000, 0x9400_0000, 0x5400_0001, 0xb400_0002, 0x3700_0003, 0x5800_0004]).unwrap();
            let near = crate::arch::aarch64::encode::aimed(branch, 4 * random.i64(-12..12));
            let other = Some(random.u32(..)).filter(|word| word & 0x7c00_0000 != 0x1400_0000).unwrap_or(NOP);
            random.choice([near, near, other, 0xd65f_03c0, 0xd503_245f, 0xd63f_0020, 0x1000_0041, 0xf000_0005]).unwrap()
        };
        let bytes: Vec<_> = (0..32).flat_map(|_| word().to_le_bytes()).collect();
        let extent = |start| Extent { range: start..start + 32, fragment: None, watched: random.bool() };
        let functions = (1 << 20..(1 << 20) + 128).step_by(32).map(extent).collect();
        let landing_pads = vec![(1 << 20) + 4 * random.u64(..32)];
        let survey =
            Survey::new(Image { segments: vec![(1 << 20, &bytes)], functions, landing_pads, ..Image::default() });
        let (patch, ..) = plan_all(&survey);
        assert_equivalent(&survey.image, &patch);
        edits += patch.edits.len();
    }
    assert!(edits > 10_000, "{edits}");
}

#[test]
fn long_doubles_are_read() {
    assert_eq!([extended(0x3fff_4000 << 32, 0), extended(0xc000_8000 << 32, 0), extended(0, 0)], [1.25, -3.0, 0.0]);
    assert!(extended(0x7fff_8000 << 32, 0).is_nan() && extended(0x7fff << 48, 0) == f64::INFINITY);
}
