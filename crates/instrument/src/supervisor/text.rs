//! Puts a patch into a process, and takes it out again.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use rustix::param::page_size;

use super::held::{Held, change_registers, registers};
use super::{HookError, Module};
use crate::abi::patch::Edit;
use crate::abi::system_call::Injected;
use crate::arch::{self, Patch};
use emberprof_linux::maps::{self, Mapping};

/// The smallest size of a page.
const PAGE: u64 = 4096;
/// How far a jump reaches, less a margin.
const REACH: u64 = arch::REACH - (1 << 20);
/// The usual `vm.mmap_min_addr`.
const LOWEST: u64 = 0x10000;
/// How much of a stack is searched for the frames of signal handlers that are running.
pub(super) const SEARCHED_STACK: usize = 256 << 10;

/// A patch that is in a process.
#[derive(Clone)]
pub(super) struct Installed {
    module: Module,
    patch: Rc<Patch>,
    /// The addresses of its trampolines.
    pub region: Range<u64>,
}

impl Installed {
    /// Maps the trampolines. Nothing leads to them yet.
    pub fn map(held: &mut Held, module: &Module, patch: Rc<Patch>, directory: u64) -> Result<Self, HookError> {
        let size = patch.size().next_multiple_of(page_size()) as u64;
        let segments = module.binary.segments().iter().filter(|segment| segment.executable || !arch::DATA_IS_IN_REACH);
        let (low, high) = segments.fold((u64::MAX, 0), |(low, high), segment| {
            (low.min(segment.address), high.max(segment.address.saturating_add(segment.size)))
        });
        let near = low.wrapping_add(module.bias)..high.wrapping_add(module.bias);
        let access = (libc::PROT_READ | libc::PROT_EXEC) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE) as u64;
        let mut attempt = || {
            let mappings = maps::read(held.tid).map_err(HookError::system("read its mappings"))?;
            let start = find_gap(&mappings, &near, size).ok_or(HookError::NoRoom)?;
            held.call("map trampolines", Injected::Map, &[start, size, access, flags, u64::MAX])
        };
        // Another thread can take the gap first.
        let start = (0..8).find_map(|_| attempt().ok()).map_or_else(attempt, Ok)?;
        let installed = Self { module: module.clone(), patch, region: start..start + size };
        held.memory.write(start, &installed.patch.trampolines(installed.origin(), directory))?;
        Ok(installed)
    }

    /// Makes the edits. `stopped` are the threads that may be in the middle of the code.
    pub fn apply(&self, held: &Held, stopped: &[u32]) -> Result<(), HookError> {
        let stages = self.patch.stages(self.origin());
        let mut all: Vec<_> = stages.iter().flatten().map(|edit| self.original(edit)).collect();
        all.sort_unstable_by_key(|edit| edit.address);
        for run in runs(&all) {
            let (start, found) = self.read_run(held, run)?;
            if run.iter().any(|edit| found[(edit.address - start) as usize..][..edit.bytes.len()] != edit.bytes) {
                return Err(HookError::CodeDiffers);
            }
        }
        self.redirect(held, stopped, self.patch.moved())?;
        stages.iter().try_for_each(|edits| self.write(held, edits))
    }

    /// Whether the code that it was made for is still there, with its first edit.
    pub fn is_applied(&self, held: &Held) -> bool {
        self.patch.first_edit(self.origin()).is_some_and(|edit| {
            let found = held.memory.read(edit.address.wrapping_add(self.module.bias), edit.bytes.len());
            found.is_ok_and(|found| found == edit.bytes)
        })
    }

    /// Restores the code. All threads must be among the `stopped`; some may be in the trampolines afterwards.
    pub fn revert(&self, held: &Held, stopped: &[u32]) -> Result<(), HookError> {
        self.redirect(held, stopped, self.patch.slots())?;
        let originals = |edits: &Vec<Edit>| edits.iter().map(|edit| self.original(edit)).collect::<Vec<_>>();
        self.patch.stages(self.origin()).iter().rev().try_for_each(|edits| self.write(held, &originals(edits)))
    }

    /// Where a thread that a signal interrupts at `pc`, in the region, must go on afterwards.
    pub fn after_signal(&self, pc: u64) -> u64 {
        self.patch.restart((pc - self.region.start) as usize).map_or(pc, |offset| self.region.start + offset as u64)
    }

    fn origin(&self) -> u64 {
        self.region.start.wrapping_sub(self.module.bias)
    }

    fn original(&self, edit: &Edit) -> Edit {
        let bytes = self.module.binary.bytes_at(edit.address).unwrap_or_default();
        Edit { address: edit.address, bytes: bytes.iter().copied().take(edit.bytes.len()).collect() }
    }

    /// Sends threads that are at one of the `places`, or will be when a signal handler returns, into the trampolines.
    fn redirect(
        &self,
        held: &Held,
        stopped: &[u32],
        places: impl Iterator<Item = (u64, usize)>,
    ) -> Result<(), HookError> {
        if stopped.is_empty() {
            return Ok(());
        }
        let absolute =
            |(at, offset): (u64, usize)| (at.wrapping_add(self.module.bias), self.region.start + offset as u64);
        let places: FxHashMap<_, _> = places.map(absolute).collect();
        for &tid in stopped {
            change_registers(tid, |registers| {
                registers.rewind_repeated_call();
                let place = places.get(&registers.pc()).filter(|_| !registers.is_before_plain_call());
                place.map(|&pc| registers.set_pc(pc)).is_some()
            })?;
            let bottom = registers(tid)?.stack_pointer() & !7;
            for (offset, pc) in arch::interrupted_places(&held.memory.read_some(bottom, SEARCHED_STACK)) {
                places.get(&pc).map_or(Ok(()), |pc| held.memory.write(bottom + offset as u64, &pc.to_le_bytes()))?;
            }
        }
        Ok(())
    }

    /// The link address and the present bytes of all that a run of edits spans.
    fn read_run(&self, held: &Held, run: &[Edit]) -> Result<(u64, Vec<u8>), HookError> {
        let (start, end) = (run[0].address, run[run.len() - 1].range().end);
        Ok((start, held.memory.read(start.wrapping_add(self.module.bias), (end - start) as usize)?))
    }

    fn write(&self, held: &Held, edits: &[Edit]) -> Result<(), HookError> {
        // Our death ends a long write between two pages. An edit that lies on both goes first, in a write of its own.
        let straddling = edits.iter().filter(|edit| edit.address / PAGE != (edit.range().end - 1) / PAGE);
        for run in straddling.map(std::slice::from_ref).chain(runs(edits)) {
            let (start, mut bytes) = self.read_run(held, run)?;
            for edit in run {
                bytes[(edit.address - start) as usize..][..edit.bytes.len()].copy_from_slice(&edit.bytes);
            }
            held.memory.write(start.wrapping_add(self.module.bias), &bytes)?;
        }
        Ok(())
    }
}

/// Groups sorted edits so that each page of a group has one, since a page that is written becomes a private copy.
fn runs(edits: &[Edit]) -> impl Iterator<Item = &[Edit]> {
    edits.chunk_by(|before, after| after.address / PAGE <= before.address / PAGE + 1)
}

/// A free place from which all of `near` is in reach.
///
/// It is the top of a gap, below the binary if there is one, which leaves the heap its room to grow. Only if
/// there is no other is it the bottom of the gap that the stack grows into.
fn find_gap(mappings: &[Mapping], near: &Range<u64>, size: u64) -> Option<u64> {
    let lowest = near.end.saturating_sub(REACH);
    let highest = near.start.saturating_add(REACH) & !(page_size() as u64 - 1);
    let floors = std::iter::once(LOWEST).chain(mappings.iter().map(|mapping| mapping.end));
    let places = floors.zip(mappings).filter_map(|(floor, above)| {
        let top = above.start.min(highest).checked_sub(size).filter(|&start| start >= floor.max(lowest))?;
        let is_under_stack = above.name.as_os_str() == "[stack]";
        Some((is_under_stack, if is_under_stack { floor } else { top })).filter(|&(_, start)| start >= lowest)
    });
    let best =
        places.min_by_key(|&(is_under_stack, start)| (is_under_stack, start > near.start, start.abs_diff(near.start)));
    best.map(|(_, start)| start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trampolines_go_below_a_binary_or_else_far_above_its_heap() {
        let mapping = |start, end| Mapping { start, end, ..Mapping::default() };
        let mappings = [mapping(0x40_0000, 0x50_0000), mapping(0x90_0000, 0xa0_0000), mapping(1 << 46, 1 << 47)];
        let place = |size| find_gap(&mappings, &(0x40_0000..0x50_0000), size);
        assert_eq!(place(0x1000), Some(0x3f_f000));
        assert_eq!(place(0x50_0000), Some(0x40_0000 + REACH - 0x50_0000));
        assert_eq!(place(1 << 31), None);
    }
}
