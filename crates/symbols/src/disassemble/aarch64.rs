//! The 64-bit Arm processor.

use capstone::Capstone;
use capstone::arch::{BuildsCapstone, arm64};

use super::instruction::{Decode, Instruction, Reference, Stub, Syntax, Usage, Width};

const BTI_C: u32 = 0xd503_245f;

/// There is only one syntax.
pub fn decoder(_: Option<Syntax>) -> Decode {
    let mut decoder = ArmDecoder::new();
    Box::new(move |code, address| decoder.decode(code, address))
}

struct ArmDecoder {
    capstone: Capstone,
    /// The page that an `adrp` last put in each register. A later instruction adds the offset.
    pages: [Option<u64>; 32],
}

impl ArmDecoder {
    fn new() -> Self {
        let capstone = Capstone::new().arm64().mode(arm64::ArchMode::Arm).build();
        Self { capstone: capstone.expect("capstone is built with arm64"), pages: [None; 32] }
    }

    /// The instruction that `code` starts with, or its first word as data. `code` must not be empty.
    fn decode(&mut self, code: &[u8], address: u64) -> Instruction {
        let Some(bytes) = code.first_chunk() else { return Instruction::data(address, code) };
        let word = Word(u32::from_le_bytes(*bytes));
        let reference = self.reference(word, address);
        let decoded = self.capstone.disasm_count(bytes, address, 1);
        let Some(decoded) = decoded.as_ref().ok().and_then(|decoded| decoded.first()) else {
            return Instruction::data(address, bytes);
        };
        let operands = decoded.op_str().unwrap_or_default();
        let text = format!("{:7} {operands}", decoded.mnemonic().unwrap_or_default()).trim_end().to_owned();
        Instruction { address, length: 4, text, reference, width: Some(width(operands)) }
    }

    fn reference(&mut self, word: Word, address: u64) -> Option<Reference> {
        let page = self.pages[word.field(5, 5) as usize];
        self.pages[word.field(0, 5) as usize] = word.page(address);
        let paged = || word.page_offset().zip(page).map(|((offset, usage), page)| (page.wrapping_add(offset), usage));
        word.branch(address).or_else(paged).map(|(address, usage)| Reference { address, usage })
    }
}

/// A whole NEON vector is written `v0.4s` or `q0`, and one lane of it `v0.s[1]`. SVE has `z0.s`, and predicates as `p0`.
fn width(operands: &str) -> Width {
    let operands = || operands.split([' ', ',', '{', '}', '[']);
    if operands().any(|operand| matches!(operand.as_bytes(), [b'z' | b'p', b'0'..=b'9', ..])) {
        return Width::Scalable;
    }
    let is_vector = |operand: &str| match operand.as_bytes() {
        [b'q', b'0'..=b'9', ..] => true,
        [b'v', b'0'..=b'9', ..] => {
            operand.split_once('.').is_some_and(|(_, lanes)| lanes.starts_with(char::is_numeric))
        }
        _ => false,
    };
    if operands().any(is_vector) { Width::Vector128 } else { Width::Scalar }
}

/// The stubs in `code`: each is an `adrp` and a load from that page.
pub fn stubs(code: &[u8], address: u64) -> Vec<Stub> {
    let words: Vec<_> = code.as_chunks().0.iter().map(|&word| Word(u32::from_le_bytes(word))).collect();
    let stub = |(index, pair): (usize, &[Word])| {
        let here = address.wrapping_add(4 * index as u64);
        let slot = pair[0].page(here)?.wrapping_add(pair[1].page_offset()?.0);
        let guarded = index > 0 && words[index - 1].0 == BTI_C;
        Some(Stub { address: here.wrapping_sub(if guarded { 4 } else { 0 }), slot })
    };
    words.windows(2).enumerate().filter_map(stub).collect()
}

/// An encoded instruction.
#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn field(self, lowest: u32, bits: u32) -> u64 {
        u64::from(self.0 >> lowest) & ((1 << bits) - 1)
    }

    fn signed(self, lowest: u32, bits: u32) -> i64 {
        (self.field(lowest, bits) << (64 - bits)) as i64 >> (64 - bits)
    }

    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    /// The page that an `adrp` at `address` computes.
    fn page(self, address: u64) -> Option<u64> {
        let pages = self.signed(5, 19) << 2 | self.field(29, 2) as i64;
        self.is(0x9f00_0000, 0x9000_0000).then(|| (address & !0xfff).wrapping_add_signed(pages << 12))
    }

    /// The offset in an `add`, a load or a store that can complete an `adrp`.
    fn page_offset(self) -> Option<(u64, Usage)> {
        if self.is(0xffc0_0000, 0x9100_0000) {
            return Some((self.field(10, 12), Usage::Pointer));
        }
        let simd = self.field(26, 1) == 1;
        let size: usize = if simd && self.field(23, 1) == 1 { 16 } else { 1 << self.field(30, 2) };
        let usage = Usage::Memory { size: size.min(8), count: size.div_ceil(8), float: simd && matches!(size, 4 | 8) };
        self.is(0x3b00_0000, 0x3900_0000).then_some((self.field(10, 12) * size as u64, usage))
    }

    /// The target of `bl`, `b`, `b.cond`, `cbz` or `tbz`.
    fn branch(self, address: u64) -> Option<(u64, Usage)> {
        let (words, usage) = match self {
            word if word.is(0xfc00_0000, 0x9400_0000) => (word.signed(0, 26), Usage::Call),
            word if word.is(0xfc00_0000, 0x1400_0000) => (word.signed(0, 26), Usage::Jump),
            word if word.is(0xff00_0000, 0x5400_0000) || word.is(0x7e00_0000, 0x3400_0000) => {
                (word.signed(5, 19), Usage::Jump)
            }
            word if word.is(0x7e00_0000, 0x3600_0000) => (word.signed(5, 14), Usage::Jump),
            _ => return None,
        };
        Some((address.wrapping_add_signed(words * 4), usage))
    }
}
