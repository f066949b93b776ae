//! The 64-bit Arm processor, whose code is read but not yet recorded.

use super::disassemble::Stub;

const BTI_C: u32 = 0xd503_245f;

/// The stubs in `code`: each is an `adrp` and a load from that page.
pub fn stubs(code: &[u8], address: u64) -> Vec<Stub> {
    let words: Vec<u32> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let stub = |(index, pair): (usize, &[u32])| {
        let here = address.wrapping_add(4 * index as u64);
        let slot = page(pair[0], here)?.wrapping_add(load_offset(pair[1])?);
        let guarded = index > 0 && words[index - 1] == BTI_C;
        Some(Stub { address: here.wrapping_sub(if guarded { 4 } else { 0 }), slot })
    };
    words.windows(2).enumerate().filter_map(stub).collect()
}

/// The page that an `adrp` at `address` computes.
fn page(word: u32, address: u64) -> Option<u64> {
    let pages = (((word << 8) as i32 >> 13) << 2) | (word >> 29 & 3) as i32;
    (word & 0x9f00_0000 == 0x9000_0000).then(|| (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12))
}

/// The offset in `ldr xN, [xM, #offset]`.
fn load_offset(word: u32) -> Option<u64> {
    (word & 0xffc0_0000 == 0xf940_0000).then_some(u64::from(word >> 10 & 0xfff) * 8)
}
