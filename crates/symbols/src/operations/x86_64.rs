//! What x86-64 instructions do.

use std::sync::{LazyLock, OnceLock};

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register};

use super::{Flow, Operation, Registers, Work, work_by_start};
use crate::disassemble::Width;

/// By the start of a mnemonic in lower case, without AVX's `v`.
const WORK: [(Work, &str); 4] = [
    (Work::Add, "add sub adc sbb hadd hsub padd psub phadd psad fadd fsub"),
    (Work::Multiply, "mul imul pmul pmadd pdp dpp fmadd fmsub fnmadd fnmsub fmul"),
    (Work::Divide, "div idiv sqrt rsqrt rcp fdiv fsqrt"),
    (
        Work::OtherArithmetic,
        "min max pmin pmax pabs pavg pand por pxor pternlog pcmp psll psrl psra prol pror cmpp aes",
    ),
];

/// A mnemonic's name as [`WORK`] has it, and its work. Each is looked up once, since functions can be very long.
fn describe(mnemonic: Mnemonic) -> &'static (String, Work) {
    static KNOWN: LazyLock<Vec<OnceLock<(String, Work)>>> =
        LazyLock::new(|| Mnemonic::values().map(|_| OnceLock::new()).collect());
    KNOWN[mnemonic as usize].get_or_init(|| {
        let name = format!("{mnemonic:?}").to_ascii_lowercase();
        let name = name.strip_prefix('v').unwrap_or(&name);
        (name.to_owned(), work_by_start(name, &WORK))
    })
}

pub fn operation(bytes: &[u8], vector: Option<Width>, target: Option<u64>) -> Operation {
    let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let flow = match (instruction.flow_control(), target) {
        (FlowControl::Next | FlowControl::XbeginXabortXend, _) => Flow::Next,
        (FlowControl::ConditionalBranch, Some(target)) => Flow::Branch(target),
        (FlowControl::UnconditionalBranch, Some(target)) => Flow::Jump(target),
        (FlowControl::Call | FlowControl::IndirectCall, _) => Flow::Call,
        _ => Flow::Leave,
    };
    let (name, usual_work) = describe(instruction.mnemonic());
    let name = name.as_str();
    let is_packed_integer = name.starts_with('p');
    let is_float =
        !is_packed_integer && (name.starts_with('f') || ["ss", "sd", "ps", "pd"].iter().any(|it| name.ends_with(it)));
    let takes_lane = instruction.op0_register().is_gpr() && instruction.op1_register().is_xmm();
    let work = match name {
        _ if takes_lane && (matches!(name, "movd" | "movq") || name.contains("extr")) => Work::LeaveLanes,
        // It only clears a register.
        _ if is_packed_integer && vector.is_none() => Work::None,
        _ => *usual_work,
    };

    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&instruction);
    let accesses = || info.used_memory().iter().filter(|_| instruction.mnemonic() != Mnemonic::Nop);
    let in_heap = accesses().filter(|access| access.base() != Register::RSP);
    let addresses_by = in_heap.fold(0, |all, access| all | bit(access.base()) | bit(access.index()));
    let is_write = |access| !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead);
    let written = info.used_registers().iter().filter(|used| is_write(used.access()));
    let written = written.fold(0, |all, used| all | bit(used.register()));
    let (loads, computes) = if accesses().next().is_some() { (written, 0) } else { (0, written) };
    Operation { flow, work, vector, is_float, addresses_by, computes, loads }
}

fn bit(register: Register) -> Registers {
    if register.is_gpr() { 1 << register.full_register().number() } else { 0 }
}
