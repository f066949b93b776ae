//! Whether a thread is collecting garbage. The collector's functions have no symbols, so its flag is read.

use super::layout::CONTEXT_THREAD;
use crate::Memory;
use crate::runtime::Image;
use crate::runtime::interpreter::{Fields, function_at};
use emberprof_symbols::disassemble::{Syntax, disassemble};

const THREAD_RACTOR: u64 = 24;
const THREAD_VM: u64 = 32;
const DURING_GC: u8 = 1 << 5;
/// A ractor's only pointer to an execution context, that of the thread which has its lock, is within so many words.
const RACTOR_WORDS: u64 = 96;

pub struct Collector {
    vm_heap: u64,
    heap_flags: u64,
}

impl Collector {
    /// The two offsets differ with each version and processor, and are those of the loads in `rb_during_gc`.
    pub fn find(image: &Image) -> Option<Self> {
        let binary = &image.binary;
        let code = function_at(binary, binary.exported_symbol("rb_during_gc")?.range());
        let loads = disassemble(binary.arch(), Some(Syntax::Intel), code).filter(|it| it.reference.is_none());
        let offsets: Vec<_> = loads.filter_map(|instruction| displacement(&instruction.text)).collect();
        let vm = offsets.iter().position(|&offset| offset > 512)?;
        Some(Self { vm_heap: offsets[vm], heap_flags: *offsets.get(vm + 1)? })
    }

    pub fn is_run_by(&self, memory: &dyn Memory, context: u64) -> Option<bool> {
        let thread = memory.field(context, CONTEXT_THREAD)?;
        let heap = memory.field(memory.field(thread, THREAD_VM)?, self.vm_heap)?;
        let ractor = memory.field(thread, THREAD_RACTOR)?;
        let has_lock = || (0..RACTOR_WORDS).any(|word| memory.field(ractor, 8 * word) == Some(context));
        Some(memory.byte(heap, self.heap_flags)? & DURING_GC != 0 && has_lock())
    }
}

/// The number that ends an instruction's operand in memory.
fn displacement(instruction: &str) -> Option<u64> {
    let number = instruction.split_once(']')?.0.rsplit(['+', '#']).next()?.trim();
    u64::from_str_radix(number.strip_prefix("0x")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn displacements_are_read_on_both_processors() {
        for (instruction, expected) in [
            ("mov     rax, [rax+0x450]", Some(0x450)),
            ("ldrb    w0, [x0, #0x14]", Some(0x14)),
            ("ldr     x0, [x0]", None),
            ("shr     al, 0x5", None),
        ] {
            assert_eq!(displacement(instruction), expected, "{instruction}");
        }
    }
}
