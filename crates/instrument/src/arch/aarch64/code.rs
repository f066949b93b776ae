//! Machine code under construction, and the finished patch.

use std::ops::Range;

use super::encode::{self, ADRP, BL, aimed};
use super::routines::{self, Routine};
use crate::abi::patch::Edit;
use crate::abi::system_call::SystemCallSite;

/// What a hook takes of the stack: the carrier and the link register, four words that routines save their registers in,
/// and two that stay as they are, since Go keeps its frame pointer below the stack pointer.
pub(super) const FRAME: u16 = 64;

/// Code that does not know yet where it will be. Offsets into it are in bytes.
#[derive(Debug, Default)]
pub struct Code {
    words: Vec<u32>,
    /// The index of each word that depends on where the code is, and how.
    links: Vec<(usize, Link)>,
    restarts: Vec<Range<usize>>,
    /// Where the binary has its functions.
    own_code: Range<u64>,
    /// The offsets of the usual routines and of the quiet ones, once they are needed.
    routines: [Option<usize>; 2],
    is_quiet: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Link {
    /// A `b` to this address in the binary.
    Branch(u64),
    /// An `adrp` for it.
    Page(u64),
    /// Two words that hold the distance to it.
    Distance(u64),
    /// Two words that hold the directory's address.
    Directory,
}

impl Code {
    pub(super) fn here(&self) -> usize {
        4 * self.words.len()
    }

    pub(super) fn push(&mut self, word: u32) {
        self.words.push(word);
    }

    pub(super) fn extend(&mut self, words: impl IntoIterator<Item = u32>) {
        self.words.extend(words);
    }

    /// Chooses the routines that the hooks from here on call. Nothing may fall into what this appends.
    ///
    /// *Quiet* ones make no system call, since any clears the SVE registers: they spin where the others sleep.
    pub(super) fn use_routines(&mut self, is_quiet: bool) {
        self.is_quiet = is_quiet;
        if self.routines[usize::from(is_quiet)].is_none() {
            self.words.resize(self.words.len().next_multiple_of(16), encode::NOP);
            let start = self.here();
            self.routines[usize::from(is_quiet)] = Some(start);
            let copy = routines::copy(&self.own_code);
            self.extend(
                copy.words.into_iter().map(|word| if is_quiet && word == encode::SVC { encode::NOP } else { word }),
            );
            self.links.extend(copy.links.into_iter().map(|(offset, link)| ((start + offset) / 4, link)));
            self.restarts.extend(copy.restarts.into_iter().map(|range| start + range.start..start + range.end));
        }
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.is_quiet
    }

    pub(super) fn call(&mut self, routine: Routine) {
        let start = self.routines[usize::from(self.is_quiet)].expect("routines come before their hooks");
        self.push(BL);
        self.aim(self.here() - 4, start + routine.offset());
    }

    /// Makes the branch at one offset lead to another.
    pub(super) fn aim(&mut self, branch: usize, to: usize) {
        self.words[branch / 4] = aimed(self.words[branch / 4], to as i64 - branch as i64);
    }

    /// Appends a branch over what `skipped` appends.
    pub(super) fn skip(&mut self, branch: u32, skipped: impl FnOnce(&mut Self)) {
        let at = self.here();
        self.push(branch);
        skipped(self);
        self.aim(at, self.here());
    }

    /// Runs `hook` with a frame, in which it may change the carrier and call routines.
    pub(super) fn in_frame(&mut self, hook: impl FnOnce(&mut Self)) {
        self.push(encode::push_frame(FRAME));
        hook(self);
        self.push(encode::pop_frame(FRAME));
    }

    /// Appends a jump to `target` in the binary.
    pub(super) fn branch_back(&mut self, target: u64) {
        self.links.push((self.words.len(), Link::Branch(target)));
        self.push(encode::B);
    }

    /// Puts an address in the binary into a register.
    pub(super) fn address(&mut self, register: u32, target: u64) {
        self.links.push((self.words.len(), Link::Page(target)));
        self.push(ADRP | register);
        self.extend(
            Some(target as u32 & 0xfff).filter(|&low| low != 0).map(|low| encode::add(register, register, low)),
        );
    }
}

/// Trampolines for one binary, and the edits that lead into them. Each edit is one instruction, and needs no other.
///
/// `origin` is always the link address that the trampolines get: their address less the binary's bias.
#[derive(Debug)]
pub struct Patch {
    pub(super) code: Code,
    /// By rising address: where a `b` or a `bl` goes, that instruction, and the offset that it leads to.
    pub(super) edits: Vec<(u64, u32, usize)>,
    /// The edits that lead nowhere new.
    pub(super) replacements: Vec<Edit>,
    /// The offset of the hook of each system call that stays in place, where it would run unannounced.
    pub(super) moved: Vec<(u64, usize)>,
    /// The system calls that must be announced, and have no hook.
    pub(super) missed_calls: Vec<u64>,
    has_needed_calls: bool,
}

impl Patch {
    pub(super) fn new(own_code: Range<u64>, system_calls: &[SystemCallSite]) -> Self {
        let missed_calls: Vec<_> =
            system_calls.iter().filter(|site| site.is_needed()).map(|site| site.address).collect();
        let (code, has_needed_calls) = (Code { own_code, ..Code::default() }, !missed_calls.is_empty());
        Self { code, edits: Vec::new(), replacements: Vec::new(), moved: Vec::new(), missed_calls, has_needed_calls }
    }

    /// Whether the binary, with this patch `applied` or without, can make a watched call that nothing announces.
    pub fn misses_calls(&self, applied: bool) -> bool {
        if applied { !self.missed_calls.is_empty() } else { self.has_needed_calls }
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// The number of bytes that the trampolines take.
    pub fn size(&self) -> usize {
        self.code.here()
    }

    /// The trampolines as they must be at `origin`, which has to be within [`super::REACH`] of all of the binary's code.
    pub fn trampolines(&self, origin: u64, directory: u64) -> Vec<u8> {
        let mut words = self.code.words.clone();
        for &(index, link) in &self.code.links {
            let at = origin.wrapping_add(4 * index as u64);
            let halves = |value: u64| [value as u32, (value >> 32) as u32];
            match link {
                Link::Branch(target) => words[index] = aimed(words[index], target.wrapping_sub(at) as i64),
                Link::Page(target) => words[index] = encode::paged(words[index], at, target),
                Link::Distance(target) => words[index..][..2].copy_from_slice(&halves(target.wrapping_sub(at))),
                Link::Directory => words[index..][..2].copy_from_slice(&halves(directory)),
            }
        }
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    fn edits(&self, origin: u64) -> impl Iterator<Item = Edit> {
        self.edits.iter().map(move |&(address, branch, offset)| {
            let distance = origin.wrapping_add(offset as u64).wrapping_sub(address) as i64;
            Edit { address, bytes: aimed(branch, distance).to_le_bytes().into() }
        })
    }

    /// An edit by which to tell that the trampolines are in use.
    pub fn first_edit(&self, origin: u64) -> Option<Edit> {
        self.edits(origin).next()
    }

    /// The edits by rising address. They can be made in any order.
    pub fn stages(&self, origin: u64) -> [Vec<Edit>; 1] {
        let mut edits: Vec<_> = self.edits(origin).chain(self.replacements.iter().cloned()).collect();
        edits.sort_by_key(|edit| edit.address);
        [edits]
    }

    /// For threads that were stopped before the edits: the offset in the trampolines at which each instruction that
    /// must no longer run in place goes on.
    pub fn moved(&self) -> impl Iterator<Item = (u64, usize)> {
        self.moved.iter().copied()
    }

    /// The jumps that are in the place of no instruction, of which there are none.
    pub fn slots(&self) -> impl Iterator<Item = (u64, usize)> {
        std::iter::empty()
    }

    /// Where a thread must go on after a signal that interrupts it at this offset, if not there.
    pub fn restart(&self, offset: usize) -> Option<usize> {
        self.code.restarts.iter().find(|range| range.contains(&offset)).map(|range| range.start)
    }
}
