//! What the patcher asks of those who want hooks.

use crate::abi::patch::{Point, Site};
use crate::arch::x86_64::code::Code;
use crate::arch::x86_64::probe::CallTarget;

/// The code that runs at hooked points.
pub trait Hooks {
    fn wants(&self, function: usize, point: Point) -> bool;

    /// Whether the hook at a function's entry reads its arguments, and so must run before any is overwritten.
    fn reads_arguments(&self, _function: usize) -> bool {
        true
    }

    /// Appends code that falls through with all registers and flags as it found them.
    ///
    /// The stack pointer points at a return address, but after a call and for [`Point::Landing`].
    fn emit(&mut self, site: Site, code: &mut Code);

    /// The same for [`Point::PointerCall`], where the return address has yet to be pushed, and [`Point::PointerJump`].
    fn emit_with_target(&mut self, _site: Site, _target: &CallTarget, _code: &mut Code) {}
}
