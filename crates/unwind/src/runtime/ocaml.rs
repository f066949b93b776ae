//! OCaml's native code, whose call frame information leads even between its fibers and the C stack.
//!
//! What is left to do here is to mark the collector's work, and to undo a trick of that information.

use std::ops::Range;

use super::Image;
use super::generated::GcMarks;
use crate::arch::registers::Register;
use crate::{FrameTable, Runtime, Step, Walk};
use emberprof_model::{Activity, Arch, StackEnd};

/// Through this function C enters OCaml code.
const ENTRY: &str = "caml_start_program";
/// How the names of the functions start under which all work is the collector's.
const COLLECTOR: [&str; 12] = [
    "caml_call_gc",
    "caml_garbage_collection",
    "caml_gc_dispatch",
    "caml_poll_gc_work",
    "caml_minor_collection",
    "caml_empty_minor_heap",
    "caml_stw_empty_minor_heap",
    "caml_try_empty_minor_heap",
    "caml_major_collection_slice",
    "caml_finish_major_cycle",
    "caml_finish_marking",
    "caml_compact_heap",
];

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    // Not every linker is told to export the runtime, but only a program's symbol table is worth reading through.
    let binary = &image.binary;
    let is_program = binary.has_section(".interp") || !binary.has_section(".dynsym");
    let listed = || binary.symbol(ENTRY);
    binary.exported_symbol(ENTRY).or_else(|| (is_program && binary.has_section(".symtab")).then(listed)?)?;
    let glue = image.symbol("caml_system__code_begin").zip(image.symbol("caml_system__code_end"));
    if image.symbol(COLLECTOR[1]).is_none() {
        let name = binary.name();
        table.warn(format!("{name} lacks the collector of OCaml 4 and 5, so its garbage collection may not be marked"));
    }
    Some(Box::new(Ocaml {
        glue: glue.map_or(0..0, |(start, end)| start..end),
        entry: image.range(ENTRY).unwrap_or_default(),
        gc: GcMarks::new(image, |name| COLLECTOR.iter().any(|start| name.starts_with(start))),
    }))
}

struct Ocaml {
    /// The runtime's assembly code.
    glue: Range<u64>,
    entry: Range<u64>,
    gc: GcMarks,
}

impl Runtime for Ocaml {
    fn step(&mut self, walk: &mut Walk) -> Step {
        if !self.glue.contains(&walk.regs.pc) {
            return Step::NotMine;
        }
        // OCaml 5 marks each switch of stacks as a signal frame to please debuggers. Its caller made
        // an ordinary call all the same, and would otherwise get the line after that call.
        let is_entry = !walk.exact && self.entry.contains(&walk.regs.pc);
        let stepped = walk.push_and_step_native();
        walk.exact = false;
        if is_entry && stepped.is_ok() && walk.regs.arch == Arch::Aarch64 {
            restore_preserved(walk);
        }
        stepped.into()
    }

    fn finish(&mut self, walk: &mut Walk, end: StackEnd) -> StackEnd {
        if self.gc.found_in(walk) {
            walk.activity = Activity::Gc;
        }
        end
    }
}

/// Reads x19 to x28 from the frame of [`ENTRY`] that has just been left, whose unwind entry does not say that it saves
/// them. OCaml 4 keeps the return address of a call of C in the first.
fn restore_preserved(walk: &mut Walk) {
    const BELOW_CALLER: u64 = 144;
    for (register, index) in (19..=28).map(Register).zip(0..) {
        match walk.word(walk.regs.sp().wrapping_sub(BELOW_CALLER - 8 * index)) {
            Ok(value) => walk.regs.set(register, value),
            Err(_) => walk.regs.forget(register),
        }
    }
}
