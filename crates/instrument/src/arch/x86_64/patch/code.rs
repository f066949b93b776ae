//! Machine code under construction, and the finished patch.

use std::ops::Range;

pub(super) const CALL: u8 = 0xe8;
pub(super) const JMP: u8 = 0xe9;

/// Code that does not know yet where it will be.
#[derive(Clone, Debug, Default)]
pub struct Code {
    bytes: Vec<u8>,
    links: Vec<Link>,
    restarts: Vec<Range<usize>>,
}

/// A 32-bit displacement that leads back into the binary.
#[derive(Clone, Copy, Debug)]
struct Link {
    field: usize,
    /// The end of its instruction, from which it counts.
    from: usize,
    target: u64,
}

impl Code {
    /// The offset of the next byte.
    pub fn here(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Calls the routine at an offset into this code.
    pub fn call(&mut self, routine: usize) {
        self.push(&[CALL, 0, 0, 0, 0]);
        self.aim(self.here(), routine);
    }

    /// Moves the stack pointer without changing the flags.
    pub fn move_stack(&mut self, bytes: i8) {
        self.push(&[0x48, 0x8d, 0x64, 0x24, bytes as u8]); // lea rsp, [rsp + bytes]
    }

    /// Runs `hook` below the red zone if that may be in use, and tells it how far the stack pointer has dropped.
    pub fn sparing_red_zone(&mut self, red_zone: bool, hook: impl FnOnce(&mut Self, u32)) {
        if !red_zone {
            return hook(self, 0);
        }
        self.move_stack(-128);
        hook(self, 128);
        self.push(&[0x48, 0x8d, 0xa4, 0x24, 128, 0, 0, 0]); // lea rsp, [rsp + 128]
    }

    /// Pushes the address that `load` puts into `rax`, which is kept. `load` runs with two more words on the stack.
    pub fn push_address(&mut self, load: impl FnOnce(&mut Self)) {
        self.push(&[0x50, 0x50]); // push rax; push rax
        load(self);
        self.push(&[0x48, 0x89, 0x44, 0x24, 0x08, 0x58]); // mov [rsp + 8], rax; pop rax
    }

    /// Appends an instruction that ends in a displacement to `target` in the binary.
    pub fn reach(&mut self, opcode: &[u8], target: u64) {
        self.push(opcode);
        self.push(&[0; 4]);
        self.link(self.here() - 4, target);
    }

    /// Declares that a thread which a signal interrupts in `range` must start it again afterwards.
    pub fn restart_on_signal(&mut self, range: Range<usize>) {
        self.restarts.push(range);
    }

    /// Makes the displacement at `field`, in the instruction that was appended last, lead to `target` in the binary.
    pub(super) fn link(&mut self, field: usize, target: u64) {
        self.links.push(Link { field, from: self.here(), target });
    }

    /// Makes the displacement that ends at `from` lead to another offset.
    pub(super) fn aim(&mut self, from: usize, to: usize) {
        self.bytes[from - 4..from].copy_from_slice(&(to.wrapping_sub(from) as u32).to_le_bytes());
    }
}

/// When an edit is made. After any number of edits in this order the program still works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The jump of a window that nothing branches into. This frees the rest of the window for slots.
    Plain,
    Slot,
    /// A branch that is led around a window.
    Detour,
    /// The jump or hop of any other window.
    Dependent,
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

/// Trampolines for one binary, and the edits that lead into them.
///
/// `origin` is always the link address that the trampolines get: their address less the binary's bias.
#[derive(Debug)]
pub struct Patch {
    pub(super) code: Code,
    /// An edit with an offset still lacks its last four bytes, the displacement to there.
    edits: Vec<(Stage, Edit, Option<usize>)>,
    /// Where each instruction went that no longer can run in place.
    pub(super) moved: Vec<(u64, usize)>,
}

impl Patch {
    pub(super) fn new(code: Code) -> Self {
        Self { code, edits: Vec::new(), moved: Vec::new() }
    }

    pub(super) fn edit(&mut self, stage: Stage, address: u64, bytes: &[u8], into: Option<usize>) {
        self.edits.push((stage, Edit { address, bytes: bytes.to_vec() }, into));
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// The number of bytes that the trampolines take.
    pub fn size(&self) -> usize {
        self.code.here()
    }

    /// The trampolines as they must be at `origin`, which has to be within 2 GiB of all of the binary.
    pub fn trampolines(&self, origin: u64) -> Vec<u8> {
        let mut bytes = self.code.bytes.clone();
        for link in &self.code.links {
            let from = origin.wrapping_add(link.from as u64);
            bytes[link.field..][..4].copy_from_slice(&displacement(from, link.target));
        }
        bytes
    }

    /// The edits in the order in which to make them, and by rising address within each stage.
    pub fn stages(&self, origin: u64) -> [Vec<Edit>; 4] {
        let mut stages = [const { Vec::<Edit>::new() }; 4];
        for (stage, edit, into) in &self.edits {
            let mut edit = edit.clone();
            if let Some(offset) = *into {
                edit.bytes.extend(displacement(edit.range().end + 4, origin.wrapping_add(offset as u64)));
            }
            stages[*stage as usize].push(edit);
        }
        stages.iter_mut().for_each(|stage| stage.sort_unstable_by_key(|edit| edit.address));
        stages
    }

    /// For threads that were stopped before the edits: the offset in the trampolines at which each instruction that
    /// can no longer run in place goes on.
    pub fn moved(&self) -> impl Iterator<Item = (u64, usize)> {
        self.moved.iter().copied()
    }

    /// The offset that each slot jumps to.
    pub fn slots(&self) -> impl Iterator<Item = (u64, usize)> {
        let slots = self.edits.iter().filter(|(stage, ..)| *stage == Stage::Slot);
        slots.filter_map(|(_, edit, into)| Some((edit.address, (*into)?)))
    }

    /// Where a thread must go on after a signal that interrupts it at this offset, if not there.
    pub fn restart(&self, offset: usize) -> Option<usize> {
        self.code.restarts.iter().find(|range| range.contains(&offset)).map(|range| range.start)
    }
}

fn displacement(from: u64, to: u64) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_le_bytes()
}
