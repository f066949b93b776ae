//! Machine code under construction, and the finished patch.

use std::ops::Range;

use iced_x86::{Code as Opcode, ConstantOffsets, Encoder, IcedError, Instruction, MemoryOperand, Register};

use crate::abi::patch::Edit;
use crate::abi::system_call::SystemCallSite;

/// What a function may use below its stack pointer.
const RED_ZONE: i32 = 128;

/// Appends an instruction as it must be at `address`, and tells where its constants are.
pub(super) fn encode(
    instruction: Result<Instruction, IcedError>,
    address: u64,
    bytes: &mut Vec<u8>,
) -> ConstantOffsets {
    let mut encoder = Encoder::new(64);
    encoder.set_buffer(std::mem::take(bytes));
    let encoded = instruction.and_then(|instruction| encoder.encode(&instruction, address));
    encoded.expect("hooks are made of instructions that exist");
    *bytes = encoder.take_buffer();
    encoder.get_constant_offsets()
}

/// The memory at an offset from the stack pointer.
pub(super) fn on_stack(offset: i32) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RSP, offset.into())
}

/// Memory in the binary, for [`Code::reach`] to say where.
pub(super) fn in_binary() -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, 0)
}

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
    pub(super) fn here(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub(super) fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        encode(instruction, self.here() as u64, &mut self.bytes);
    }

    /// Appends a branch or a call to an offset into this code.
    pub(super) fn branch(&mut self, opcode: Opcode, to: usize) {
        self.emit(Instruction::with_branch(opcode, to as u64));
    }

    /// Calls the routine at an offset into this code.
    pub(super) fn call(&mut self, routine: usize) {
        self.branch(Opcode::Call_rel32_64, routine);
    }

    /// Appends a short branch over what `skipped` appends.
    pub(super) fn skip(&mut self, opcode: Opcode, skipped: impl FnOnce(&mut Self)) {
        self.branch(opcode, self.here());
        let from = self.here();
        skipped(self);
        self.bytes[from - 1] = i8::try_from(self.here() - from).expect("a short branch skips little") as u8;
    }

    pub(super) fn push_register(&mut self, register: Register) {
        self.emit(Instruction::with1(Opcode::Push_r64, register));
    }

    pub(super) fn pop_register(&mut self, register: Register) {
        self.emit(Instruction::with1(Opcode::Pop_r64, register));
    }

    /// Moves the stack pointer without changing the flags.
    pub(super) fn move_stack(&mut self, bytes: i32) {
        self.emit(Instruction::with2(Opcode::Lea_r64_m, Register::RSP, on_stack(bytes)));
    }

    /// Runs `hook` below the red zone if that may be in use, and tells it how far the stack pointer has dropped.
    pub(super) fn sparing_red_zone(&mut self, red_zone: bool, hook: impl FnOnce(&mut Self, u32)) {
        if !red_zone {
            return hook(self, 0);
        }
        self.move_stack(-RED_ZONE);
        hook(self, RED_ZONE as u32);
        self.move_stack(RED_ZONE);
    }

    /// Pushes the address that `load` puts into `rax`, which is kept. `load` runs with two more words on the stack.
    pub(super) fn push_loaded(&mut self, load: impl FnOnce(&mut Self)) {
        self.push_register(Register::RAX);
        self.push_register(Register::RAX);
        load(self);
        self.emit(Instruction::with2(Opcode::Mov_rm64_r64, on_stack(8), Register::RAX));
        self.pop_register(Register::RAX);
    }

    /// Pushes an address in the binary.
    pub(super) fn push_address(&mut self, target: u64) {
        self.push_loaded(|code| code.reach(Instruction::with2(Opcode::Lea_r64_m, Register::RAX, in_binary()), target));
    }

    /// Appends a near branch to `target` in the binary.
    pub(super) fn branch_back(&mut self, opcode: Opcode, target: u64) {
        self.branch(opcode, self.here());
        self.link(self.here() - 4, target);
    }

    /// Appends an instruction whose operand is [`in_binary`], at `target`.
    pub(super) fn reach(&mut self, instruction: Result<Instruction, IcedError>, target: u64) {
        let start = self.here();
        let offsets = encode(instruction, start as u64, &mut self.bytes);
        self.link(start + offsets.displacement_offset(), target);
    }

    /// Declares that a thread which a signal interrupts in `range` must start it again afterwards.
    pub(super) fn restart_on_signal(&mut self, range: Range<usize>) {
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

/// Trampolines for one binary, and the edits that lead into them.
///
/// `origin` is always the link address that the trampolines get: their address less the binary's bias.
#[derive(Debug)]
pub struct Patch {
    pub(super) code: Code,
    /// The last four bytes of an edit with an offset are yet to become the displacement to there.
    edits: Vec<(Stage, Edit, Option<usize>)>,
    /// Where each instruction went that no longer can run in place.
    pub(super) moved: Vec<(u64, usize)>,
    /// The system calls that must be announced, each with whether it has got its hook.
    pub(super) needed_calls: Vec<(u64, bool)>,
}

impl Patch {
    pub(super) fn new(code: Code, system_calls: &[SystemCallSite]) -> Self {
        let needed_calls = system_calls.iter().filter(|site| site.is_needed()).map(|site| (site.address, false));
        Self { code, edits: Vec::new(), moved: Vec::new(), needed_calls: needed_calls.collect() }
    }

    /// Whether the binary, with this patch `applied` or without, can make a watched call that nothing announces.
    pub fn misses_calls(&self, applied: bool) -> bool {
        self.needed_calls.iter().any(|&(_, is_hooked)| !(is_hooked && applied))
    }

    pub(super) fn edit(&mut self, stage: Stage, address: u64, bytes: Vec<u8>, into: Option<usize>) {
        self.edits.push((stage, Edit { address, bytes }, into));
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// The number of bytes that the trampolines take.
    pub fn size(&self) -> usize {
        self.code.here()
    }

    /// The trampolines as they must be at `origin`, which has to be within 2 GiB of all of the binary.
    pub fn trampolines(&self, origin: u64, _directory: u64) -> Vec<u8> {
        let mut bytes = self.code.bytes.clone();
        for link in &self.code.links {
            let from = origin.wrapping_add(link.from as u64);
            bytes[link.field..][..4].copy_from_slice(&displacement(from, link.target));
        }
        bytes
    }

    /// An edit that leads into the trampolines, by which to tell that they are in use.
    pub fn first_edit(&self, origin: u64) -> Option<Edit> {
        self.edits.iter().find(|(.., into)| into.is_some()).map(|(_, edit, into)| completed(edit, *into, origin))
    }

    /// The edits in the order in which to make them, and by rising address within each stage.
    pub fn stages(&self, origin: u64) -> [Vec<Edit>; 4] {
        let mut stages = [const { Vec::<Edit>::new() }; 4];
        for (stage, edit, into) in &self.edits {
            stages[*stage as usize].push(completed(edit, *into, origin));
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

fn completed(edit: &Edit, into: Option<usize>, origin: u64) -> Edit {
    let mut edit = edit.clone();
    if let Some(offset) = into {
        let field = displacement(edit.range().end, origin.wrapping_add(offset as u64));
        edit.bytes.last_chunk_mut().into_iter().for_each(|last| *last = field);
    }
    edit
}

fn displacement(from: u64, to: u64) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_le_bytes()
}
