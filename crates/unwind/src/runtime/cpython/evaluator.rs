//! The native frames of the evaluator, and which Python frames they run where nothing on the stack says so.

use std::ops::Range;

use super::frames::Evaluation;
use crate::Walked;
use crate::runtime::Image;
use emberprof_symbols::disassemble::{Text, Usage, disassemble};

/// The code of `_PyEval_EvalFrameDefault`.
pub struct Evaluator(Vec<Range<u64>>);

impl Evaluator {
    /// With `cold_parts`, this also finds what the compiler has split off, which has no name in a stripped binary.
    pub fn find(image: &Image, cold_parts: bool) -> Option<Self> {
        let binary = &image.binary;
        let symbol = binary.symbol("_PyEval_EvalFrameDefault")?;
        let mut parts = vec![symbol.range()];
        let bytes = binary.bytes_at(symbol.address).and_then(|bytes| bytes.get(..symbol.size as usize));
        let text = Text {
            address: symbol.address,
            bytes: bytes.filter(|_| cold_parts).unwrap_or_default(),
            data: &[],
            starts: &[],
        };
        for target in disassemble(binary.arch(), None, text).filter_map(|instruction| instruction.reference) {
            let is_known = |parts: &[Range<u64>]| parts.iter().any(|part| part.contains(&target.address));
            if target.usage == Usage::Jump && !is_known(&parts) {
                // A jump to the start of a function is a tail call, and a cold part is entered all over.
                parts.extend(binary.unwind_range_at(target.address).filter(|part| part.start != target.address));
            }
        }
        let loaded = |part: Range<u64>| image.loaded(part.start)..image.loaded(part.end);
        Some(Self(parts.into_iter().map(loaded).collect()))
    }

    pub fn contains(&self, pc: u64) -> bool {
        self.0.iter().any(|part| part.contains(&pc))
    }

    /// Gives each of `evaluations`, which are one Python frame each, its native frame. Both come innermost first.
    pub fn pair(&self, evaluations: &mut [Evaluation], native: &[Walked], is_whole: bool) {
        let runs: Vec<_> = native.iter().filter(|walked| self.contains(walked.pc)).collect();
        // The innermost is on its way in or out.
        let idle = usize::from(is_whole && runs.len() == evaluations.len() + 1);
        evaluations.iter_mut().zip(&runs[idle..]).for_each(|(evaluation, run)| evaluation.anchor = Some(run.sp));
    }
}
