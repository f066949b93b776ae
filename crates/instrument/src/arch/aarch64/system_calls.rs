//! The numbers of system calls, and the instructions of a binary that can make the watched ones.

use std::ops::Range;

use gimli::AArch64;

use self::numbers::*;
use super::encode::SVC;
use super::patch::instruction::{Instruction, decode};
use crate::abi::patch::Image;
use crate::abi::system_call::{SystemCallSite, Watched, define_watched};
use crate::arch::FunctionAt;
use emberprof_unwind::arch::aarch64::instruction::Op;

/// How a seccomp filter knows this processor's calls.
pub const AUDIT_ARCH: u32 = 0xc000_00b7;
/// How much is read before a call that is in no known function.
const SURROUNDINGS: u64 = 256;

/// Those that the assembly names too.
pub(super) mod numbers {
    pub const SYS_EXIT: i64 = 93;
    pub const SYS_EXIT_GROUP: i64 = 94;
    pub const SYS_FUTEX: i64 = 98;
    pub const SYS_RT_SIGPROCMASK: i64 = 135;
    pub const SYS_SETREGID: i64 = 143;
    pub const SYS_SETGID: i64 = 144;
    pub const SYS_SETREUID: i64 = 145;
    pub const SYS_SETUID: i64 = 146;
    pub const SYS_SETRESUID: i64 = 147;
    pub const SYS_SETRESGID: i64 = 149;
    pub const SYS_PRCTL: i64 = 167;
    pub const SYS_CLONE: i64 = 220;
    pub const SYS_EXECVE: i64 = 221;
    pub const SYS_SECCOMP: i64 = 277;
    pub const SYS_EXECVEAT: i64 = 281;
    pub const SYS_CLONE3: i64 = 435;
}

define_watched!();

pub fn find_system_calls(image: &Image, section: Range<u64>, function_at: FunctionAt) -> Vec<SystemCallSite> {
    let bytes = image.bytes_at(section.start);
    let bytes = &bytes[..bytes.len().min((section.end - section.start) as usize)];
    let candidates = memchr::memmem::find_iter(bytes, &SVC.to_le_bytes())
        .map(|offset| section.start + offset as u64)
        .collect::<Vec<_>>();
    let sites =
        candidates.into_iter().filter(|address| address % 4 == 0).filter_map(|address| match function_at(address) {
            Some(function) => in_function(image, address, function),
            None => in_nameless_code(image, address, section.start),
        });
    sites.collect()
}

/// A hook fits anywhere and tests the number when it runs, so every doubt ends in one.
fn in_function(image: &Image, address: u64, code: Range<u64>) -> Option<SystemCallSite> {
    let steps: Vec<_> = decode(image, code.clone()).collect();
    let before = &steps[..steps.iter().position(|step| step.address == address)?];
    let sets_number = |step: &&Instruction| step.writes(AArch64::X8);
    let last = straight_code(before).iter().rfind(sets_number);
    let is_joined = |last: &Instruction| {
        steps.iter().filter_map(Instruction::branch_target).any(|target| (last.address + 4..=address).contains(&target))
    };
    let is_harmless = |step: &Instruction| number(step).is_some_and(|number| watched(number).is_none());
    let call = match last.filter(|last| !is_joined(last)).and_then(number) {
        Some(number) => Some(watched(number)?),
        None if last.is_some_and(|last| is_cancellation_point(before, last)) => return None,
        None if before.iter().any(|step| sets_number(&step)) && steps.iter().filter(sets_number).all(is_harmless) => {
            return None;
        }
        None => None,
    };
    Some(SystemCallSite { address, call, code, is_in_function: true, entries: Vec::new() })
}

/// Such bytes may be data, which must not be patched. So they count only after a plain load of a watched number.
fn in_nameless_code(image: &Image, address: u64, lowest: u64) -> Option<SystemCallSite> {
    let before: Vec<_> = decode(image, address.saturating_sub(SURROUNDINGS).max(lowest)..address).collect();
    let last = straight_code(&before).iter().rfind(|step| step.writes(AArch64::X8))?;
    let call = Some(watched(number(last)?)?);
    Some(SystemCallSite { address, call, code: last.address..address + 4, is_in_function: false, entries: Vec::new() })
}

/// Those of the steps from which control falls through to their end.
fn straight_code(steps: &[Instruction]) -> &[Instruction] {
    &steps[steps.iter().rposition(|step| step.ends_flow() || step.is_call()).map_or(0, |last| last + 1)..]
}

fn number(step: &Instruction) -> Option<i64> {
    match step.op {
        Op::Constant { value, .. } if step.taken_address().is_none() => Some(value as i64),
        _ => None,
    }
}

/// Whether the number is a function's second argument, after the flag that it tests. A signal's handler knows such code
/// by its address, and no watched call is made there.
fn is_cancellation_point(before: &[Instruction], last: &Instruction) -> bool {
    let earlier = || before.iter().take_while(|step| step.address < last.address);
    last.op == Op::Add { to: AArch64::X8, from: AArch64::X1, amount: 0 }
        && earlier().any(|step| matches!(step.op, Op::Branch(_)))
        && !earlier().any(|step| step.writes(AArch64::X1))
}
