//! Questions about single instructions.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};

use crate::abi::patch::Image;

pub fn decoder<'a>(image: &Image<'a>, range: Range<u64>) -> Decoder<'a> {
    let bytes = image.bytes_at(range.start);
    let length = bytes.len().min(range.end.saturating_sub(range.start) as usize);
    Decoder::with_ip(64, &bytes[..length], range.start, DecoderOptions::NONE)
}

/// Whether the instruction after this one is reached only by a jump.
pub fn ends_flow(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}

pub fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// The target of a direct jump, branch or call.
pub fn direct_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}
