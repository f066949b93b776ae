//! The numbers of system calls, and the instructions of a binary that can make the watched ones.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use self::numbers::*;
use super::instruction::{decoder, direct_target, ends_flow, is_filler};
use crate::abi::patch::Image;
use crate::abi::system_call::{SystemCallSite, Watched, define_watched};
use crate::arch::FunctionAt;

/// How a seccomp filter knows this processor's calls.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// No call has a number from here on.
const NUMBERS: u64 = 1024;
/// A decoder that starts anywhere has fallen into step with the instructions after this many bytes.
const RUN_IN: u64 = 64;
/// How much is read on each side of a call that is in no known function.
const SURROUNDINGS: u64 = 2048;
/// How many instructions are looked at on the branches that lead to a call.
const MAX_PATH_STEPS: usize = 256;

/// Those that the assembly names too.
pub(super) mod numbers {
    pub const SYS_RT_SIGPROCMASK: i64 = 14;
    pub const SYS_CLONE: i64 = 56;
    pub const SYS_FORK: i64 = 57;
    pub const SYS_VFORK: i64 = 58;
    pub const SYS_EXECVE: i64 = 59;
    pub const SYS_EXIT: i64 = 60;
    pub const SYS_SETUID: i64 = 105;
    pub const SYS_SETGID: i64 = 106;
    pub const SYS_SETREUID: i64 = 113;
    pub const SYS_SETREGID: i64 = 114;
    pub const SYS_SETRESUID: i64 = 117;
    pub const SYS_SETRESGID: i64 = 119;
    pub const SYS_PRCTL: i64 = 157;
    pub const SYS_FUTEX: i64 = 202;
    pub const SYS_EXIT_GROUP: i64 = 231;
    pub const SYS_SECCOMP: i64 = 317;
    pub const SYS_EXECVEAT: i64 = 322;
    pub const SYS_CLONE3: i64 = 435;
}

define_watched!(SYS_FORK => Fork, SYS_VFORK => VFork);

pub fn find_system_calls(image: &Image, section: Range<u64>, function_at: FunctionAt) -> Vec<SystemCallSite> {
    let bytes = image.bytes_at(section.start);
    let bytes = &bytes[..bytes.len().min((section.end - section.start) as usize)];
    let candidates = memchr::memmem::find_iter(bytes, &SYSCALL).map(|offset| section.start + offset as u64);
    let sites = candidates.filter(|&address| may_be_watched(image, section.start, address)).filter_map(|address| {
        // glibc ends the unwind entries of `clone` just before the call.
        match function_at(address).or_else(|| function_at(address.checked_sub(1)?)) {
            Some(function) => in_function(image, address, function.start..function.end.max(address + 2)),
            None => in_nameless_code(image, address, &section),
        }
    });
    sites.collect()
}

/// Rules out most places by the few bytes before them: parts of other instructions, and calls with a plain number.
fn may_be_watched(image: &Image, lowest: u64, address: u64) -> bool {
    let last_before = |run_in| {
        let steps = decoder(image, address.saturating_sub(run_in).max(lowest)..address + 1).into_iter();
        steps
            .take_while(|step| step.ip() < address)
            .last()
            .filter(|last| last.next_ip() == address && !last.is_invalid())
    };
    let Some(last) = last_before(RUN_IN).or_else(|| last_before(RUN_IN + 7)) else { return false };
    !matches!(effect(&last, Register::RAX), Some(Effect::Constant(number)) if watched(number as i64).is_none())
}

fn in_function(image: &Image, address: u64, code: Range<u64>) -> Option<SystemCallSite> {
    let steps: Vec<_> = decoder(image, code.clone()).into_iter().collect();
    let index = steps.iter().position(|step| step.ip() == address)?;
    let branches = steps[..index].iter().any(Instruction::is_jcc_short_or_near);
    let call = match origin(&steps, index) {
        Origin::Constant(number) => Some(watched(number as i64)?),
        // A cancellation point, whose number follows the flag that it tests. A signal's handler knows it by its address.
        Origin::Entry(Register::RSI) if branches => return None,
        // These bytes are data.
        _ if steps.iter().any(Instruction::is_invalid) => return None,
        _ if is_unwatched_on_every_path(&steps, index) => return None,
        Origin::Entry(_) | Origin::Unknown => None,
    };
    Some(SystemCallSite { address, call, code, is_in_function: true, entries: Vec::new() })
}

/// Such bytes may be data, which must not be patched. So they count only after a plain load of a watched number.
fn in_nameless_code(image: &Image, address: u64, section: &Range<u64>) -> Option<SystemCallSite> {
    let around = address.saturating_sub(SURROUNDINGS).max(section.start)..section.end.min(address + SURROUNDINGS);
    let steps: Vec<_> = decoder(image, around).into_iter().collect();
    let index = steps.iter().position(|step| step.ip() == address)?;
    let Origin::Constant(number) = origin(&steps, index) else { return None };
    let is_barrier = |step: &Instruction| ends_flow(step) || step.is_invalid();
    let first = steps[..index].iter().rposition(is_barrier).map_or(0, |last| last + 1);
    let code = steps[first..].iter().find(|step| !is_filler(step))?.ip()..address + 2;
    let outside = steps.iter().filter(|step| !code.contains(&step.ip()));
    let entries = outside.filter_map(direct_target).filter(|target| code.contains(target)).collect();
    Some(SystemCallSite { address, call: Some(watched(number as i64)?), code, is_in_function: false, entries })
}

/// Where the number of a call comes from.
enum Origin {
    Constant(u64),
    /// From this register, as it is at the first step.
    Entry(Register),
    Unknown,
}

/// What an instruction puts into a register.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Constant(u64),
    Copy(Register),
    Other,
}

/// Follows the number of the call at `index` back through the steps before it, in the order of their addresses.
fn origin(steps: &[Instruction], index: usize) -> Origin {
    let mut register = Register::RAX;
    for (position, step) in steps[..index].iter().enumerate().rev() {
        match effect(step, register) {
            Some(Effect::Constant(number)) => {
                let joined = step.next_ip()..=steps[index].ip();
                let has_other_ways = steps.iter().filter_map(direct_target).any(|target| joined.contains(&target))
                    || steps[position..index].iter().any(ends_flow);
                return if has_other_ways {
                    among_constants(steps, register, number)
                } else {
                    Origin::Constant(number)
                };
            }
            Some(Effect::Copy(source)) => register = source,
            Some(Effect::Other) if register == Register::RAX || step.mnemonic() == Mnemonic::Mov => {
                return Origin::Unknown;
            }
            // The register is used for something else on another path, or is restored before a return.
            Some(Effect::Other) | None => {}
        }
    }
    let is_constant = |step| matches!(effect(step, register), Some(Effect::Constant(_)));
    if steps.iter().any(is_constant) { among_constants(steps, register, NUMBERS) } else { Origin::Entry(register) }
}

/// Follows the branches that lead to the call at `index`, for one whose number is not loaded just before it.
fn is_unwatched_on_every_path(steps: &[Instruction], index: usize) -> bool {
    let mut paths = vec![(index, Register::RAX)];
    let mut next = 0;
    while let Some(&(at, register)) = paths.get(next) {
        next += 1;
        let leads_here = |&from: &usize| {
            from + 1 == at && !ends_flow(&steps[from]) || direct_target(&steps[from]) == Some(steps[at].ip())
        };
        let before: Vec<_> = (0..steps.len()).filter(leads_here).collect();
        if at == 0 || before.is_empty() && !is_filler(&steps[at]) || next > MAX_PATH_STEPS {
            return false;
        }
        for from in before {
            let path = match effect(&steps[from], register) {
                _ if steps[from].mnemonic() == Mnemonic::Syscall && register == Register::RAX => return false,
                Some(Effect::Constant(number)) if watched(number as i64).is_none() => continue,
                Some(Effect::Constant(_) | Effect::Other) => return false,
                Some(Effect::Copy(source)) => (from, source),
                None => (from, register),
            };
            paths.extend((!paths.contains(&path)).then_some(path));
        }
    }
    steps.iter().all(|step| step.flow_control() != FlowControl::IndirectBranch)
}

/// Where paths meet, any of the constants that the code loads into `register` may be the number.
fn among_constants(steps: &[Instruction], register: Register, nearest: u64) -> Origin {
    let constants = steps.iter().filter_map(|step| match effect(step, register)? {
        Effect::Constant(number) => Some((watched(number as i64)?.is_needed(), number)),
        _ => None,
    });
    Origin::Constant(constants.max().map_or(nearest, |(_, number)| number))
}

fn effect(step: &Instruction, register: Register) -> Option<Effect> {
    let is_target = step.op0_register().full_register() == register;
    match (step.mnemonic(), step.op1_kind()) {
        (Mnemonic::Mov | Mnemonic::Movsxd, OpKind::Register) if is_target => {
            Some(Effect::Copy(step.op1_register().full_register()))
        }
        (Mnemonic::Mov, _) if is_target => Some(step.try_immediate(1).map_or(Effect::Other, Effect::Constant)),
        (Mnemonic::Xor, _) if is_target && step.op1_register() == step.op0_register() => Some(Effect::Constant(0)),
        _ if matches!(step.flow_control(), FlowControl::Call | FlowControl::IndirectCall) => {
            (register == Register::RAX).then_some(Effect::Other)
        }
        _ => {
            let mut factory = InstructionInfoFactory::new();
            let mut used = factory.info(step).used_registers().iter();
            let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
            used.any(|used| used.register().full_register() == register && writes(used.access()))
                .then_some(Effect::Other)
        }
    }
}
