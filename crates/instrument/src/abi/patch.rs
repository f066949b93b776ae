//! What a patcher is told of a binary, and what it finds out.

use std::ops::Range;

use super::system_call::SystemCallSite;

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
    /// The section that holds the functions, without the stubs of other binaries'.
    pub own_code: Range<u64>,
    /// The instructions that get a hook of the supervisor's, by rising address.
    pub system_calls: Vec<SystemCallSite>,
    /// Code that must run where it is, unbroken: the kernel knows a restartable sequence by its addresses.
    pub immovable: Vec<Range<u64>>,
    /// The addresses that follow a sequence's signature, but that no descriptor names. If code takes one, it fills in a
    /// descriptor at run time, which could name any part of that function.
    pub possible_aborts: Vec<u64>,
}

impl<'a> Image<'a> {
    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        let within = |&(start, bytes): &(u64, &'a [u8])| bytes.get(address.checked_sub(start)? as usize..);
        self.segments.iter().filter_map(within).find(|bytes| !bytes.is_empty()).unwrap_or_default()
    }

    /// From the first function's start to the last one's end.
    pub fn span(&self) -> Range<u64> {
        self.functions
            .first()
            .zip(self.functions.last())
            .map_or(0..0, |(first, last)| first.range.start..last.range.end)
    }

    /// The index of the function that holds `address`.
    pub fn function_at(&self, address: u64) -> Option<usize> {
        let index = self.functions.partition_point(|function| function.range.start <= address).checked_sub(1)?;
        self.functions[index].range.contains(&address).then_some(index)
    }

    pub fn system_calls_in(&self, range: &Range<u64>) -> &[SystemCallSite] {
        let rest = &self.system_calls[self.system_calls.partition_point(|site| site.address < range.start)..];
        &rest[..rest.partition_point(|site| site.address < range.end)]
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
    /// It is about to call what a register or memory points at. Hooked only where there is room.
    PointerCall(Callee),
    /// Such a call has returned. Hooked only where there is room, and where [`Point::AfterCall`] is not wanted.
    AfterPointerCall,
    /// It is about to leave by a jump through a pointer, and has run its hook for [`Point::TailCall`].
    PointerJump(Callee),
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

/// Why a function is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(target_arch = "aarch64", allow(dead_code, reason = "there every instruction keeps its address"))]
pub enum Refusal {
    #[error("it holds bytes that are not instructions")]
    NotCode,
    #[error("it computes addresses inside its own code")]
    ComputedJump,
    #[error("there is no room for a jump at its entry")]
    NoRoomAtEntry,
    #[error("there is no room for a jump at one of its exits")]
    NoRoomAtExit,
    #[error("its hooks would break a restartable sequence")]
    Restartable,
}

/// What the survey learned of one function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// Its own index, or for a fragment that of the function that jumps to it.
    pub whole: usize,
    /// Whether it is only a part of a function.
    pub fragment: bool,
    /// What it calls, each once.
    pub calls: Vec<Callee>,
    /// What it leaves for by a direct jump or through the global offset table, each once.
    pub tail_calls: Vec<Callee>,
    /// Whether it jumps to an address that it has computed or loaded.
    pub jumps_indirectly: bool,
    /// Whether it loads the stack pointer, as a coroutine switch does.
    pub switches_stacks: bool,
    /// Whether it writes the register in which Go keeps the current goroutine.
    pub clobbers_goroutine: bool,
    /// Whether another function jumps to its start, and so may leave data in the red zone.
    pub jumped_to: bool,
    /// The end of the dead padding that follows it.
    pub padded_end: u64,
    pub flaw: Option<Refusal>,
}

/// New bytes for a place in the binary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl Edit {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}
