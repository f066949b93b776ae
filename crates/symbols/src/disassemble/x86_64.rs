//! Decodes x86-64. The JVM's plug-in includes this file, so it imports only its sibling and iced.

use iced_x86::{
    Decoder, DecoderOptions, Formatter, GasFormatter, IntelFormatter, MemorySize, Mnemonic, OpKind, Register,
};

use super::instruction::{Decode, Instruction, Reference, Stub, Syntax, Usage, Width};

/// The kernel maps nothing below this, so a smaller number is no address.
const LOWEST_ADDRESS: u64 = 0x1_0000;

/// Few instructions have a longer text.
const USUAL_TEXT: usize = 40;

/// The default one writes no text, which is most of the work.
#[derive(Default)]
pub struct X86Decoder(Option<Box<dyn Formatter>>);

impl X86Decoder {
    pub fn new(syntax: Syntax) -> Self {
        let mut formatter: Box<dyn Formatter> = match syntax {
            Syntax::Intel => Box::new(IntelFormatter::new()),
            Syntax::Att => Box::new(GasFormatter::new()),
        };
        let options = formatter.options_mut();
        options.set_first_operand_char_index(8);
        options.set_space_after_operand_separator(true);
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_add_leading_zero_to_hex_numbers(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_rip_relative_addresses(true);
        Self(Some(formatter))
    }

    /// The instruction that `code` starts with, or its first byte as data. `code` must not be empty.
    pub fn decode(&mut self, code: &[u8], address: u64) -> Instruction {
        let decoded = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
        if decoded.is_invalid() {
            return Instruction::data(address, &code[..1]);
        }
        let text = self.0.as_mut().map(|formatter| text(formatter.as_mut(), &decoded)).unwrap_or_default();
        Instruction {
            address,
            length: decoded.len(),
            text,
            reference: reference(&decoded),
            width: Some(width(&decoded)),
        }
    }
}

fn text(formatter: &mut dyn Formatter, instruction: &iced_x86::Instruction) -> String {
    // Masks read best as bits, and amounts as signed numbers.
    let is_amount = matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Sub | Mnemonic::Cmp | Mnemonic::Imul);
    formatter.options_mut().set_signed_immediate_operands(is_amount && instruction.memory_size().size() > 1);
    let mut text = String::with_capacity(USUAL_TEXT);
    formatter.format(instruction, &mut text);
    text
}

fn reference(instruction: &iced_x86::Instruction) -> Option<Reference> {
    let fixed_memory = || match instruction.memory_base() {
        Register::RIP => Some(instruction.ip_rel_memory_address()),
        Register::None if instruction.segment_prefix() == Register::None => Some(instruction.memory_displacement64()),
        _ => None,
    };
    (0..instruction.op_count()).find_map(|operand| {
        let (address, usage) = match instruction.op_kind(operand) {
            OpKind::NearBranch64 if instruction.is_call_near() => (instruction.near_branch64(), Usage::Call),
            OpKind::NearBranch64 => (instruction.near_branch64(), Usage::Jump),
            OpKind::Memory => (fixed_memory()?, memory_usage(instruction)),
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
                (Some(instruction.immediate(operand)).filter(|&value| value >= LOWEST_ADDRESS)?, Usage::Immediate)
            }
            _ => return None,
        };
        Some(Reference { address, usage })
    })
}

fn memory_usage(instruction: &iced_x86::Instruction) -> Usage {
    let memory = instruction.memory_size();
    if memory.size() == 0 || instruction.memory_index() != Register::None {
        return Usage::Pointer;
    }
    let float = matches!(memory.element_type(), MemorySize::Float32 | MemorySize::Float64);
    Usage::Memory { size: memory.element_size(), count: memory.element_count(), float }
}

fn width(instruction: &iced_x86::Instruction) -> Width {
    let operands = (0..instruction.op_count()).filter(|&operand| instruction.op_kind(operand) == OpKind::Register);
    let registers = operands.map(|operand| instruction.op_register(operand)).chain([instruction.memory_index()]);
    match registers.filter(|register| register.is_vector_register()).map(Register::size).max() {
        Some(64) => Width::Vector512,
        Some(32) => Width::Vector256,
        Some(_) if !is_scalar_in_vector_register(instruction) => Width::Vector128,
        _ => Width::Scalar,
    }
}

/// Scalar floating point lives in the 128-bit registers too, and uses vector instructions to copy and clear them.
fn is_scalar_in_vector_register(instruction: &iced_x86::Instruction) -> bool {
    use Mnemonic::*;
    let register =
        |operand| (instruction.op_kind(operand) == OpKind::Register).then(|| instruction.op_register(operand));
    let last = instruction.op_count().max(2) - 1;
    match instruction.mnemonic() {
        Movaps | Movapd | Vmovaps | Vmovapd => register(0).is_some() && register(1).is_some(),
        Xorps | Xorpd | Pxor | Vxorps | Vxorpd | Vpxor => register(last) == register(last - 1),
        Vbroadcastss | Vpbroadcastb | Vpbroadcastw | Vpbroadcastd | Vpbroadcastq | Movddup | Vmovddup => false,
        _ if instruction.is_vsib() || instruction.is_broadcast() => false,
        // A form that takes a register reports the operand size of the form that takes memory.
        _ => !instruction.memory_size().is_packed() && (1..=8).contains(&instruction.memory_size().size()),
    }
}

pub fn stubs(code: &[u8], address: u64) -> Vec<Stub> {
    let mut stubs = Vec::new();
    let mut start = address;
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        if instruction.is_jmp_near_indirect() && instruction.is_ip_rel_memory_operand() {
            stubs.push(Stub { address: start, slot: instruction.ip_rel_memory_address() });
        }
        if matches!(instruction.mnemonic(), Mnemonic::Jmp | Mnemonic::Nop | Mnemonic::Int3) {
            start = instruction.next_ip();
        }
    }
    stubs
}

/// Without a syntax, instructions have no text.
pub fn decoder(syntax: Option<Syntax>) -> Decode {
    let mut decoder = syntax.map(X86Decoder::new).unwrap_or_default();
    Box::new(move |code, address| decoder.decode(code, address))
}
