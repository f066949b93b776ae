//! PHP 8.0 to 8.5, in whichever server or command it runs.
//!
//! `executor_globals` leads to a list of frames, which the JIT keeps up too.

mod conventions;
mod frames;
mod layout;

use self::conventions::instruction_register;
use self::frames::Functions;
use self::layout::Layout;
use super::Image;
use super::interpreter::{Call, Code, Interpreter, Native, Reader, exported_code, function_at, pair, warn_unknown};
use crate::{FrameTable, Runtime, Step, Walk};
use emberprof_symbols::disassemble::{Usage, disassemble};

/// The most that compiled code lowers the evaluator's stack pointer by.
const MAX_SPILL: u64 = 512;

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    let binary = &image.binary;
    binary.exported_symbol("zend_execute")?;
    let php = || {
        let layout = Layout::of(binary.section(".rodata")?.data)?;
        let php = Php {
            current: image
                .loaded(binary.exported_symbol("executor_globals")?.address)
                .checked_add(layout.current_frame)?,
            functions: Functions::new(layout),
            evaluator_body: body_of_evaluator(image),
        };
        let collector = Code::of(image, binary.exported_symbol("zend_gc_collect_cycles").map(|symbol| symbol.range()));
        Some(Interpreter::boxed(image, php, exported_code(image, "execute_ex")?, collector))
    };
    php().or_else(|| {
        warn_unknown(image, table, "PHP 8.0 to 8.5 without thread safety");
        None
    })
}

/// A return address in `execute_ex`, at which its frame is complete.
fn body_of_evaluator(image: &Image) -> Option<u64> {
    let binary = &image.binary;
    let mut code = disassemble(binary.arch(), None, function_at(binary, binary.exported_symbol("execute_ex")?.range()));
    let call = code.find(|instruction| instruction.reference.is_some_and(|target| target.usage == Usage::Call))?;
    Some(image.loaded(call.address + call.length as u64))
}

struct Php {
    /// The address of `EG(current_execute_data)`.
    current: u64,
    functions: Functions,
    evaluator_body: Option<u64>,
}

impl Reader for Php {
    const LANGUAGE: &str = "PHP";
    const PLUMBING: &[&str] =
        &["ZEND_", "execute_", "dtrace_execute", "zend_execute", "zend_call_", "zend_generator_resume", "zend_jit_"];

    /// The evaluator jumps to compiled code, which lies in shared memory and goes on in the evaluator's frame.
    fn step(&mut self, walk: &mut Walk, native: &mut Native) -> Step {
        let is_shared = |region: &crate::Region| {
            region.module.is_none() && !region.name.starts_with("//") && region.name.starts_with('/')
        };
        let Some(body) = self.evaluator_body.filter(|_| walk.space.find(walk.regs.pc).is_some_and(is_shared)) else {
            return Step::NotMine;
        };
        let (regs, exact) = (walk.regs.clone(), walk.exact);
        for spill in (0..MAX_SPILL).step_by(8) {
            walk.regs = regs.clone();
            walk.return_to(body, regs.sp().wrapping_add(spill));
            if walk.step_by_rule() {
                native.push_compiled(walk, &regs, exact);
                native.add_evaluation(regs);
                return Step::Next;
            }
        }
        (walk.regs, walk.exact) = (regs, exact);
        Step::NotMine
    }

    fn read(&mut self, walk: &mut Walk, native: &Native, calls: &mut Vec<Call>) -> Option<()> {
        // Extensions have threads of their own, and only the first runs PHP unless the evaluator shows otherwise.
        if native.evaluations.is_empty() && walk.moment.tid != walk.moment.pid {
            return None;
        }
        let innermost = native.evaluations.first().map(|evaluation| &evaluation.regs);
        let position = match innermost.and_then(|regs| regs.get(instruction_register(regs.arch))) {
            _ if native.is_compiled() => frames::Position::Unknown,
            Some(instruction) => frames::Position::Perhaps(instruction),
            None => frames::Position::Saved,
        };
        let memory = walk.moment.stack;
        let is_in_fiber = self.functions.read(memory, memory.u64(self.current)?, position, walk.table, calls)?;
        pair(calls, &native.evaluations, native.is_whole && !is_in_fiber);
        Some(())
    }
}
