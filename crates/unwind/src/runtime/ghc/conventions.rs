//! What GHC does differently on each processor.

use gimli::{AArch64, Register, X86_64};

use crate::arch::aarch64::instruction::Op;
use crate::arch::aarch64::path::Path;
use emberprof_model::Arch;
use emberprof_symbols::binary::Binary;

/// The area at the bottom of `StgRun`'s frame, which Haskell code spills into.
pub const SCRATCH: u64 = 16 << 10;

pub struct Conventions {
    /// Points to the capability's table of registers.
    pub base: Register,
    pub haskell_sp: Register,
    /// Where code may keep its task during a safe foreign call.
    pub tasks: &'static [Register],
    /// The registers that `StgRun` saves, and its return address, with their distances above the scratch area.
    pub saved: &'static [(Register, u64)],
    pub return_address: u64,
    /// The size of `StgRun`'s frame, if an address of a binary follows a call of it.
    pub run_frame_size: fn(&Binary, u64) -> Option<u64>,
}

pub fn conventions(arch: Arch) -> &'static Conventions {
    match arch {
        Arch::X86_64 => &ON_X86_64,
        Arch::Aarch64 => &ON_AARCH64,
    }
}

static ON_X86_64: Conventions = {
    use X86_64 as R;
    Conventions {
        base: R::R13,
        haskell_sp: R::RBP,
        tasks: &[R::RBX, R::R14],
        saved: &[(R::RBX, 0), (R::RBP, 8), (R::R12, 16), (R::R13, 24), (R::R14, 32), (R::R15, 40)],
        return_address: 48,
        run_frame_size: |binary, address| {
            // sub rsp, SCRATCH
            const RESERVES: &[u8] = b"\x48\x81\xec\x00\x40\x00\x00";
            let &[0xe8, a, b, c, d, ..] = binary.bytes_at(address.checked_sub(5)?)? else { return None };
            let callee = binary.bytes_at(address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))?;
            callee.windows(RESERVES.len()).take(16).any(|bytes| bytes == RESERVES).then_some(SCRATCH + 56)
        },
    }
};

static ON_AARCH64: Conventions = {
    use AArch64 as R;
    Conventions {
        base: R::X19,
        haskell_sp: R::X20,
        tasks: &[R::X19, R::X20, R::X21, R::X22, R::X23, R::X24, R::X25, R::X26, R::X27],
        // Eight floating-point registers come first.
        saved: &[
            (R::X27, 64),
            (R::X28, 72),
            (R::X25, 80),
            (R::X26, 88),
            (R::X23, 96),
            (R::X24, 104),
            (R::X21, 112),
            (R::X22, 120),
            (R::X19, 128),
            (R::X20, 136),
            (R::X29, 160),
        ],
        return_address: 168,
        // It is assembly inside a C function, to whose frame the C compiler adds what it likes.
        run_frame_size: |binary, address| {
            const MAX_INSTRUCTIONS: usize = 48;
            let op_at = |pc| Op::first(binary.bytes_at(pc)?, pc);
            let Op::Call(Some(callee)) = op_at(address.checked_sub(4)?)? else { return None };
            let mut path = Path::new(callee, true);
            for _ in 0..MAX_INSTRUCTIONS {
                let op = op_at(path.pc)?;
                path.run(op);
                if op == (Op::Add { to: R::SP, from: R::SP, amount: -(SCRATCH as i64) }) {
                    return Some(path.rise_of(R::SP)?.unsigned_abs());
                }
            }
            None
        },
    }
};
