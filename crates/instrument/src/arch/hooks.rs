//! What the patcher asks of those who want hooks.

use crate::abi::patch::{Point, Site};

/// The code that runs at hooked points.
pub trait Hooks<Code = super::Code, CallTarget = super::CallTarget> {
    fn wants(&self, function: usize, point: Point) -> bool;

    /// Whether the hook at a function's entry reads its arguments, and so must run before any is overwritten.
    fn reads_arguments(&self, _function: usize) -> bool {
        true
    }

    /// Appends code that falls through with all registers and flags as it found them.
    ///
    /// The stack pointer is as the called function finds it, but after a call and for [`Point::Landing`].
    fn emit(&mut self, site: Site, code: &mut Code);

    /// The same for [`Point::PointerCall`], where the return address has yet to be pushed, and [`Point::PointerJump`].
    fn emit_with_target(&mut self, _site: Site, _target: &CallTarget, _code: &mut Code) {}
}
