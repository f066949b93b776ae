//! Plans how to hook the functions of a binary in place. Nothing here touches a process.
//!
//! A few instructions at each hooked point, a *window*, move to a trampoline that runs the hook and
//! them, and a jump takes their place. Every return address stays what it was, so exceptions,
//! `longjmp`, coroutines and garbage collectors see nothing new. A window too short for that jump
//! gets a two-byte hop to a *slot*: five dead bytes nearby that hold it.
//!
//! [`Survey`] finds the addresses that must keep their instruction, [`plan`] chooses the windows and
//! writes the trampolines around the code that its [`Hooks`] give, and the [`Patch`] fits any address.

pub mod area;
mod body;
mod code;
mod emit;
mod layout;
pub mod probe;
pub mod remote;
mod room;
mod survey;
mod sweep;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

use std::ops::Range;

pub use code::{Code, Edit, Patch};
pub use survey::Survey;

use sweep::Sweep;

/// A binary as the planner sees it. Every address is a link address.
#[derive(Default)]
pub struct Image<'a> {
    /// The address and bytes of each segment.
    pub segments: Vec<(u64, &'a [u8])>,
    /// By rising address, and not overlapping.
    pub functions: Vec<Extent>,
    /// Where exceptions resume.
    pub landing_pads: Vec<u64>,
    /// Where a running program may resume code that it has interrupted.
    pub interrupted: Vec<u64>,
}

impl<'a> Image<'a> {
    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        let within = |&(start, bytes): &(u64, &'a [u8])| bytes.get(address.checked_sub(start)? as usize..);
        self.segments.iter().filter_map(within).find(|bytes| !bytes.is_empty()).unwrap_or_default()
    }

    /// The index of the function that holds `address`.
    pub fn function_at(&self, address: u64) -> Option<usize> {
        let index = self.functions.partition_point(|function| function.range.start <= address).checked_sub(1)?;
        self.functions[index].range.contains(&address).then_some(index)
    }

    /// Where the code that begins `range` ends, for a symbol that states no size: after the last instruction that it
    /// falls or branches to.
    pub fn end_of_flow(&self, range: Range<u64>) -> u64 {
        let mut furthest = range.start;
        let last = survey::decoder(self, range.clone()).into_iter().find(|step| {
            let target = survey::direct_target(step).filter(|target| range.contains(target) && !step.is_call_near());
            furthest = furthest.max(target.unwrap_or(0));
            survey::ends_flow(step) && furthest < step.next_ip()
        });
        last.map_or(range.end, |last| last.next_ip())
    }

    /// The index of the function that begins at `address`.
    pub fn function_starting(&self, address: u64) -> Option<usize> {
        self.functions.binary_search_by_key(&address, |function| function.range.start).ok()
    }
}

/// One stretch of code that has a symbol or an unwind entry.
#[derive(Clone, Debug)]
pub struct Extent {
    pub range: Range<u64>,
    /// Whether it is only a part of a function, as `f.cold` is. Where this is not known the survey decides.
    pub fragment: Option<bool>,
    /// Whether a runtime looks up the address at which a signal or a fault interrupts it, as Go's does.
    /// Such code gets no slots, and keeps in place the instructions that can fault.
    pub watched: bool,
}

/// Where a call or a jump leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Callee {
    /// The function with this index.
    Function(usize),
    /// Whatever this entry of the global offset table holds, be it through a stub.
    Slot(u64),
    Unknown,
}

/// A moment in a function at which a hook can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// It has been called. A loop back to its first instruction does not count.
    Entry,
    /// It is about to return.
    Return,
    /// It is about to leave by a jump.
    TailCall(Callee),
    /// It has made a call, and the callee has yet to begin. Not offered for an unknown callee.
    Call(Callee),
    /// A call that it made has returned. Hooked only where there is room.
    AfterCall(Callee),
    /// An exception has reached it. Hooked only where there is room.
    Landing,
}

/// One place that gets a hook.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// For a point in a fragment, the function that the fragment belongs to.
    pub function: usize,
    pub point: Point,
    /// Whether the 128 bytes below the stack pointer may be in use.
    pub red_zone: bool,
}

/// The code that runs at hooked points.
pub trait Hooks {
    fn wants(&self, function: usize, point: Point) -> bool;

    /// Whether the hook at a function's entry reads its arguments, and so must run before any is overwritten.
    fn reads_arguments(&self, _function: usize) -> bool {
        true
    }

    /// Appends code that falls through with all registers and flags as it found them.
    ///
    /// The stack pointer points at a return address, but for [`Point::AfterCall`] and [`Point::Landing`].
    fn emit(&mut self, site: Site, code: &mut Code);
}

/// Why a function is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it holds bytes that are not instructions")]
    NotCode,
    #[error("it computes addresses inside its own code")]
    ComputedJump,
    #[error("there is no room for a jump at its entry")]
    NoRoomAtEntry,
    #[error("there is no room for a jump at one of its exits")]
    NoRoomAtExit,
}

/// Hooks the `chosen` functions, by rising index, and their fragments. Trampolines follow what `code` holds already.
///
/// A function is hooked whole or not at all; those that are not come back with the reason.
pub fn plan(survey: &Survey, chosen: &[usize], hooks: &mut impl Hooks, code: Code) -> (Patch, Vec<(usize, Refusal)>) {
    let is_chosen = |function: &usize| chosen.binary_search(function).is_ok();
    let mut sweep = Sweep::new(survey, hooks, code);
    (0..survey.facts.len())
        .filter(|&function| is_chosen(&survey.facts[function].whole))
        .for_each(|function| sweep.add(function));
    let (patch, mut refused) = sweep.finish();
    refused.retain(|(function, _)| is_chosen(function));
    (patch, refused)
}

/// Assembles a file into our own binary, with the constants that it uses. Other processors never run the result.
macro_rules! assemble {
    ($file:literal $(, $name:ident = $value:expr)* $(,)?) => {
        #[cfg(target_arch = "x86_64")]
        #[allow(unsafe_code, unused_imports)]
        mod assembly {
            use super::*;
            std::arch::global_asm!(include_str!($file) $(, $name = const $value)*);
        }
    };
}

/// Declares a function that gives the machine code between two labels of such a file.
macro_rules! assembled {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident = $start:ident..$end:ident) => {
        $(#[$doc])*
        #[allow(unsafe_code)]
        $visibility fn $name() -> &'static [u8] {
            #[cfg(target_arch = "x86_64")]
            {
                unsafe extern "C" {
                    static $start: u8;
                    static $end: u8;
                }
                // SAFETY: both labels lie in one read-only section, in this order.
                unsafe { std::slice::from_raw_parts(&raw const $start, (&raw const $end).addr() - (&raw const $start).addr()) }
            }
            #[cfg(not(target_arch = "x86_64"))]
            &[]
        }
    };
}
pub(crate) use {assemble, assembled};
