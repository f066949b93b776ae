//! The hook by which the supervisor hears of libraries.

use super::code::Code;
use super::encode::{self, CARRIER};
use super::routines::Routine;
use crate::abi::patch::{Point, Site};
use crate::arch::Hooks;

/// The hook for the function that a loader calls around each change to its list of libraries.
pub struct LoaderHook {
    /// The address of the loader's `r_state`, which is 0 when the change is complete.
    pub state: Option<u64>,
}

impl Hooks for LoaderHook {
    fn wants(&self, _: usize, point: Point) -> bool {
        point == Point::Entry
    }

    fn emit(&mut self, _: Site, code: &mut Code) {
        code.in_frame(|code| {
            match self.state {
                Some(state) => {
                    code.address(CARRIER, state);
                    code.push(encode::load_32(CARRIER, CARRIER));
                }
                None => code.extend(encode::constant(CARRIER, 0)),
            }
            code.call(Routine::Loaded);
        });
    }
}
