use std::sync::Arc;

use fastrand::Rng;

use super::rule::{Failure, Formula, Rule, Source};
use super::*;
use crate::arch::registers::{Register, Registers};
use crate::arch::x86_64::X86_64;
use emberprof_model::Arch;
use emberprof_symbols::Bias;
use emberprof_symbols::binary::Binary;

const STACK: u64 = 0x7000_0000;
/// Generated code, which cannot be read here.
const CODE: u64 = 0x1000;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn walk(regs: Registers, stack: &[u64], space: &Space) -> Unwound {
    let stack = &StackCopy { address: STACK, bytes: &bytes(stack) };
    let moment = Moment { pid: 1, tid: 1, time: 0, regs, stack, live: &NoMemory, held: false, launched: false };
    unwind(Walk::new(moment, space, &mut FrameTable::default()), &mut [])
}

/// The addresses and the end of a walk through generated code, from a frame pointer at the top of `stack`.
fn walk_generated(stack: &[u64]) -> (Vec<u64>, StackEnd) {
    let (mut space, mut regs) = (Space::default(), Registers::new(Arch::X86_64, CODE, STACK));
    space.map(Region { start: CODE, end: CODE + 0x100, name: "".into(), module: None, bias: Bias(0) });
    regs.set_fp(STACK);
    let unwound = walk(regs, stack, &space);
    (unwound.frames.iter().map(|walked| walked.pc - CODE).collect(), unwound.end)
}

#[test]
fn frame_pointers_are_followed_only_while_they_lead_to_code() {
    let chain = |fp, pc| walk_generated(&[STACK + 16, CODE + 1, fp, pc]);
    assert_eq!(chain(STACK + 32, CODE + 2), (vec![0, 1, 2], StackEnd::CopyExhausted));
    assert_eq!(chain(STACK + 32, 42), (vec![0, 1], StackEnd::NoUnwindInfo));
    assert_eq!(chain(STACK, CODE + 2), (vec![0, 1, 2], StackEnd::NoUnwindInfo));
}

#[test]
fn a_plt_stub_has_pushed_its_number_only_from_its_eleventh_byte() {
    // rsp + 8 + (((rip & 15) >= 11) << 3), as linkers write it.
    let frame_address = Formula::Expression([0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22].into());
    let rule = Rule { frame_address, return_address: Source::StoredAt(Formula::Frame(-8)), ..Rule::outermost() };
    let stack = StackCopy { address: STACK, bytes: &bytes(&[111, 222]) };
    let caller = |pc| rule.caller(&Registers::new(Arch::X86_64, pc, STACK), &stack).map(|regs| (regs.pc, regs.sp()));
    assert_eq!([caller(0x1016), caller(0x101b)], [Ok((111, STACK + 8)), Ok((222, STACK + 16))]);
}

#[test]
fn an_endless_expression_is_given_up() {
    let frame_address = Formula::Expression([0x2f, 0xfd, 0xff].into());
    let rule = Rule { frame_address, return_address: Source::Is(Formula::Constant(1)), ..Rule::outermost() };
    assert_eq!(rule.caller(&Registers::new(Arch::X86_64, 0, STACK), &NoMemory), Err(Failure::BadExpression));
}

#[test]
fn a_register_that_an_epilogue_has_popped_keeps_its_value_and_a_scratch_one_is_lost() {
    let rule = Rule {
        frame_address: Formula::Register(X86_64::RSP, 8),
        return_address: Source::StoredAt(Formula::Frame(-8)),
        saved: [(X86_64::RBX, Source::StoredAt(Formula::Frame(-16)))].into(),
        ..Rule::outermost()
    };
    let mut regs = Registers::new(Arch::X86_64, 0, STACK);
    regs.set(X86_64::RBX, 5);
    regs.set(X86_64::RAX, 6);
    let caller = rule.caller(&regs, &StackCopy { address: STACK, bytes: &bytes(&[111]) }).unwrap();
    assert_eq!((caller.get(X86_64::RBX), caller.get(X86_64::RAX)), (Some(5), None));
}

#[test]
fn garbage_stacks_in_real_code_end_with_a_reason_and_stay_in_code() {
    let mut space = Space::default();
    let binary = Arc::new(Binary::open("/bin/sh").unwrap());
    let (arch, text) = (binary.arch(), *binary.segments().iter().find(|segment| segment.executable).unwrap());
    let (bias, module) = (0x5555_0000_0000, Some(Module::new(binary)));
    let code = bias + text.address..bias + text.address + text.size;
    space.map(Region { start: code.start, end: code.end, name: "sh".into(), module, bias: Bias(bias) });

    let (mut random, mut deepest) = (Rng::with_seed(1), 0);
    for _ in 0..1500 {
        let mut word = || match random.u8(..8) {
            0 => random.u64(..),
            1 | 2 => STACK + random.u64(..300) * 8,
            _ => random.u64(code.clone()),
        };
        let stack: Vec<_> = (0..256).map(|_| word()).collect();
        let mut regs = Registers::new(arch, word(), STACK);
        (0..7).for_each(|number| regs.set(Register(number), word()));
        let unwound = walk(regs, &stack, &space);
        assert!(unwound.frames[1..].iter().all(|walked| code.contains(&walked.pc)));
        assert_ne!(unwound.end, StackEnd::DepthLimit);
        deepest = deepest.max(unwound.frames.len());
    }
    assert!(deepest > 4);
}
