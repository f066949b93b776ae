//! Plans how to hook the functions of a binary in place. Nothing here touches a process.
//!
//! Every instruction is as long as a branch. So the one at a hooked point moves to a trampoline, which runs the hook and
//! it, and a branch takes its place. All others keep their addresses, whoever jumps to them, and every return address
//! stays what it was: a moved call is made by a `bl` in its own place.

mod body;
mod emit;
pub(super) mod instruction;
mod survey;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::body::Body;
use self::instruction::decode;
pub use self::survey::Survey;
use super::code::{Code, Patch};
use super::probe::CallTarget;
use crate::abi::patch::{Image, Refusal};
use crate::arch::Hooks;

/// Hooks the `chosen` functions, by rising index, and their fragments, and the image's system calls wherever they are.
///
/// A function is hooked whole or not at all; those that are not come back with the reason.
pub fn plan(
    survey: &Survey,
    chosen: &[usize],
    hooks: &mut impl Hooks<Code, CallTarget>,
) -> (Patch, Vec<(usize, Refusal)>) {
    let is_chosen = |function: &usize| chosen.binary_search(function).is_ok();
    let mut patch = Patch::new(survey.image.own_code.clone(), &survey.image.system_calls);
    let mut refused = Vec::new();
    for (function, facts) in survey.facts.iter().enumerate() {
        let range = &survey.image.functions[function].range;
        let with_hooks = is_chosen(&facts.whole).then(|| Body::decode(survey, function).with_hooks(survey, hooks));
        let with_hooks = with_hooks.and_then(|body| body.map_err(|refusal| refused.push((function, refusal))).ok());
        let has_system_calls = !survey.image.system_calls_in(range).is_empty();
        if let Some(mut body) = with_hooks.or_else(|| has_system_calls.then(|| Body::decode(survey, function))) {
            body.announce_system_calls(survey);
            emit::function(&body, hooks, &mut patch);
        }
    }
    refused.retain(|(function, _)| is_chosen(function));
    (patch, refused)
}

pub fn end_of_flow(image: &Image, range: Range<u64>) -> u64 {
    let mut furthest = range.start;
    let last = decode(image, range.clone()).find(|step| {
        furthest = furthest.max(step.branch_target().filter(|target| range.contains(target)).unwrap_or(0));
        step.ends_flow() && furthest <= step.address
    });
    last.map_or(range.end, |last| last.address + 4)
}
