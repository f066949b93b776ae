//! Finds a frame's layout without unwind information, by following the code to its return.
//!
//! Hand-written assembly, linker stubs and generated code often have no CFI and no frame pointer.
//! But whatever a function has pushed it must take off again, so its own way out says where its
//! return address and its caller's registers are.

use gimli::X86_64;
use iced_x86::{Code, Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashSet;

use crate::arch::layout::{Layout, Slot};

/// How many instructions are followed before giving up.
const MAX_INSTRUCTIONS: usize = 2000;

/// One way through the code.
#[derive(Clone)]
pub(super) struct Path {
    pub pc: u64,
    /// Nothing while the stack pointer is aligned to an unknown degree.
    sp: Option<Slot>,
    fp: Option<Slot>,
    /// The stack pointer at its first call.
    called_at: Option<Slot>,
    /// What this path has pushed itself. A register that is popped from there is as it was before.
    pub pushed: Vec<(Slot, Register)>,
    saved: Vec<(gimli::Register, Slot)>,
}

/// Follows the code from `pc`, which is a return address unless it is `exact`.
///
/// `fetch` gives the bytes at an address, as many as an instruction can have.
pub fn layout_at(pc: u64, exact: bool, fetch: impl Fn(u64) -> Option<[u8; 16]>) -> Option<Layout> {
    let start = Path { called_at: (!exact).then_some((X86_64::RSP, 0)), ..Path::at(pc) };
    let (mut paths, mut visited, mut info) = (vec![start], FxHashSet::default(), InstructionInfoFactory::new());
    while let Some(mut path) = paths.pop() {
        while visited.len() < MAX_INSTRUCTIONS && visited.insert(path.pc) {
            let Some(bytes) = fetch(path.pc) else { break };
            let instruction = Decoder::with_ip(64, &bytes, path.pc, 0).decode();
            path.pc = instruction.next_ip();
            match instruction.flow_control() {
                // A jump through the global offset table leaves for another function, which returns in its place.
                flow @ (FlowControl::Return | FlowControl::IndirectBranch) => {
                    let leaves = flow == FlowControl::Return || instruction.is_ip_rel_memory_operand();
                    match path.return_address().filter(|_| leaves) {
                        Some(return_address) => return Some(Layout::pushed(return_address, path.saved)),
                        None => break,
                    }
                }
                FlowControl::UnconditionalBranch => path.pc = instruction.near_branch_target(),
                FlowControl::ConditionalBranch => paths.push(path.branched(&instruction)),
                FlowControl::Call | FlowControl::IndirectCall => {
                    path.called_at = path.called_at.or(path.sp);
                    // Padding or a function's entry after a call shows that the call does not return.
                    let next = fetch(path.pc).map(|bytes| Decoder::new(64, &bytes, 0).decode());
                    if next.is_none_or(|next| next.mnemonic() == Mnemonic::Endbr64 || is_padding(&next)) {
                        break;
                    }
                }
                FlowControl::Next => path.run(&instruction, &mut info),
                _ => break,
            }
        }
    }
    None
}

fn is_padding(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Nop && instruction.len() > 1
}

/// Whether `before`, the bytes just before some address, end in a call.
pub fn ends_in_call(before: &[u8; 8]) -> bool {
    (0..7).any(|start| {
        let instruction = Decoder::new(64, &before[start..], 0).decode();
        instruction.mnemonic() == Mnemonic::Call && instruction.len() == before.len() - start
    })
}

/// Whether `before`, the bytes just before some address, end in the system call `clone` or `clone3`.
pub fn ends_in_clone(before: &[u8; 8]) -> bool {
    // mov eax, NUMBER; syscall
    matches!(before, [_, 0xb8, 56, 0, 0, 0, 0x0f, 0x05] | [_, 0xb8, 0xb3, 1, 0, 0, 0x0f, 0x05])
}

/// The unwinder's number for a register that calls preserve.
pub(super) fn preserved(register: Register) -> Option<gimli::Register> {
    Some(match register {
        Register::RBX => X86_64::RBX,
        Register::RBP => X86_64::RBP,
        Register::R12 => X86_64::R12,
        Register::R13 => X86_64::R13,
        Register::R14 => X86_64::R14,
        Register::R15 => X86_64::R15,
        _ => return None,
    })
}

fn moved(slot: Option<Slot>, by: i64) -> Option<Slot> {
    slot.map(|(base, offset)| (base, offset.wrapping_add(by)))
}

impl Path {
    pub fn at(pc: u64) -> Self {
        let (sp, fp) = (Some((X86_64::RSP, 0)), Some((X86_64::RBP, 0)));
        Self { pc, sp, fp, called_at: None, pushed: vec![], saved: vec![] }
    }

    pub fn branched(&self, branch: &Instruction) -> Self {
        Self { pc: branch.near_branch_target(), ..self.clone() }
    }

    /// How far the stack pointer has risen on this path, if that is known.
    pub fn stack_offset(&self) -> Option<i64> {
        self.sp.filter(|&(base, _)| base == X86_64::RSP).map(|(_, offset)| offset)
    }

    /// Where a return from here would find its address, if that can be this function's.
    fn return_address(&self) -> Option<Slot> {
        let (base, offset) = self.sp?;
        // A function aligns the stack before it calls. A return from where a call was made
        // belongs to the function that follows a call which never returns.
        let below_call = self.called_at.is_some_and(|(called_base, called)| called_base == base && offset <= called);
        (!below_call && (base != X86_64::RSP || offset >= 0)).then_some((base, offset))
    }

    fn value(&self, register: Register) -> Option<Slot> {
        match register {
            Register::RSP => self.sp,
            Register::RBP => self.fp,
            _ => None,
        }
    }

    fn assign(&mut self, register: Register, value: Option<Slot>) {
        match register.full_register() {
            Register::RSP => self.sp = value,
            Register::RBP => self.fp = value,
            _ => {}
        }
    }

    fn pop(&mut self, register: Register) {
        let is_own = self.pushed.iter().any(|&(slot, _)| Some(slot) == self.sp);
        if let Some(number) = preserved(register).filter(|_| !is_own) {
            self.saved.retain(|&(other, _)| other != number);
            self.saved.extend(self.sp.map(|slot| (number, slot)));
        }
        self.sp = moved(self.sp, 8);
        self.assign(register, None);
    }

    /// Applies an instruction's effect on the stack and frame pointers.
    pub fn run(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let target = instruction.op0_register();
        let immediate = || instruction.try_immediate(1).ok().map(|value| value as i64);
        let address = || {
            let base = self.value(instruction.memory_base()).filter(|_| instruction.memory_index() == Register::None);
            moved(base, instruction.memory_displacement64() as i64)
        };
        let value = match instruction.mnemonic() {
            Mnemonic::Push | Mnemonic::Pushfq => {
                self.sp = moved(self.sp, -8);
                return self.pushed.extend(self.sp.map(|slot| (slot, target)));
            }
            Mnemonic::Pop | Mnemonic::Popfq => return self.pop(target),
            Mnemonic::Leave => {
                self.sp = self.fp;
                return self.pop(Register::RBP);
            }
            Mnemonic::Add => immediate().and_then(|by| moved(self.value(target), by)),
            Mnemonic::Sub => immediate().and_then(|by| moved(self.value(target), by.wrapping_neg())),
            Mnemonic::Mov if instruction.op1_kind() == OpKind::Register => self.value(instruction.op1_register()),
            _ if instruction.code() == Code::Lea_r64_m => address(),
            _ => None,
        };
        for used in info.info(instruction).used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                self.assign(used.register(), value.filter(|_| used.register() == target));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn followed(code: &[u8], pc: u64) -> Option<Layout> {
        let padded = [code, &[0xcc; 32]].concat();
        layout_at(pc, true, |at| padded.get(at as usize..)?.first_chunk().copied())
    }

    #[test]
    fn follows_a_frame_pointer_function_from_each_of_its_instructions() {
        // push rbp; mov rbp, rsp; and rsp, -32; leave; ret
        let code = [0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xe4, 0xe0, 0xc9, 0xc3];
        let (sp, fp) = (X86_64::RSP, X86_64::RBP);
        for (pc, return_address, saved) in
            [(0, (sp, 0), None), (1, (sp, 8), Some((sp, 0))), (8, (fp, 8), Some((fp, 0))), (9, (sp, 0), None)]
        {
            let saved = saved.map(|slot| (fp, slot)).into_iter().collect();
            assert_eq!(followed(&code, pc), Some(Layout::pushed(return_address, saved)), "at {pc}");
        }
    }

    #[test]
    fn leaves_a_loop_and_counts_what_is_popped() {
        // again: dec rdi; jnz again; add rsp, 24; pop rbx; ret
        let code = [0x48, 0xff, 0xcf, 0x75, 0xfb, 0x48, 0x83, 0xc4, 0x18, 0x5b, 0xc3];
        let expected = Layout::pushed((X86_64::RSP, 32), vec![(X86_64::RBX, (X86_64::RSP, 24))]);
        assert_eq!(followed(&code, 0), Some(expected));
    }

    #[test]
    fn does_not_run_on_from_a_call_that_never_returns_into_the_next_function() {
        // jz out; call abort; (the next function:) push rbx; pop rbx; ret; out: pop rbp; ret
        let code = [0x74, 0x08, 0xe8, 0, 0, 0, 0, 0x53, 0x5b, 0xc3, 0x5d, 0xc3];
        assert_eq!(followed(&code, 0).map(|layout| layout.caller_sp), Some((X86_64::RSP, 16)));
    }

    #[test]
    fn a_register_stays_restored_when_the_target_of_a_tail_call_saves_it_again() {
        // pop rbp; jmp next; next: push rbp; mov rbp, rsp; pop rbp; ret
        let code = [0x5d, 0xeb, 0x00, 0x55, 0x48, 0x89, 0xe5, 0x5d, 0xc3];
        let expected = Layout::pushed((X86_64::RSP, 8), vec![(X86_64::RBP, (X86_64::RSP, 0))]);
        assert_eq!(followed(&code, 0), Some(expected));
    }

    #[test]
    fn gives_up_on_code_that_never_returns_or_switches_stacks() {
        assert_eq!(followed(&[0xeb, 0xfe], 0), None);
        // mov rsp, rdi; ret
        assert_eq!(followed(&[0x48, 0x89, 0xfc, 0xc3], 0), None);
    }
}
