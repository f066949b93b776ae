//! The processors that are known.

use super::processor::Processor;
use super::{aarch64, x86_64};
use emberprof_model::Arch;

#[inline]
pub fn processor(arch: Arch) -> &'static Processor {
    match arch {
        Arch::X86_64 => &x86_64::PROCESSOR,
        Arch::Aarch64 => &aarch64::PROCESSOR,
    }
}
