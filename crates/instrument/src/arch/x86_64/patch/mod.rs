//! Plans how to hook the functions of a binary in place. Nothing here touches a process.
//!
//! A few instructions at each hooked point, a *window*, move to a trampoline that runs the hook and
//! them, and a jump takes their place. Every return address stays what it was, so exceptions,
//! `longjmp`, coroutines and garbage collectors see nothing new. A window too short for that jump
//! gets a two-byte hop to a *slot*: five dead bytes nearby that hold it.
//!
//! [`Survey`] finds the addresses that must keep their instruction, [`plan`] chooses the windows and
//! writes the trampolines around the code that its [`Hooks`] give, and the [`Patch`] fits any address.

mod body;
mod emit;
mod layout;
mod room;
mod survey;
mod sweep;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use self::survey::Survey;
use self::sweep::Sweep;
use super::code::Patch;
use super::instruction::{decoder, direct_target, ends_flow};
use crate::abi::patch::{Image, Refusal};
use crate::arch::Hooks;

/// Hooks the `chosen` functions, by rising index, and their fragments, and the image's system calls wherever they are.
///
/// A function is hooked whole or not at all; those that are not come back with the reason.
pub fn plan(survey: &Survey, chosen: &[usize], hooks: &mut impl Hooks) -> (Patch, Vec<(usize, Refusal)>) {
    let is_chosen = |function: &usize| chosen.binary_search(function).is_ok();
    let mut sweep = Sweep::new(survey, hooks);
    for (function, facts) in survey.facts.iter().enumerate() {
        sweep.add(function, is_chosen(&facts.whole));
    }
    let (patch, mut refused) = sweep.finish();
    refused.retain(|(function, _)| is_chosen(function));
    (patch, refused)
}

pub fn end_of_flow(image: &Image, range: Range<u64>) -> u64 {
    let mut furthest = range.start;
    let last = decoder(image, range.clone()).into_iter().find(|step| {
        let target = direct_target(step).filter(|target| range.contains(target) && !step.is_call_near());
        furthest = furthest.max(target.unwrap_or(0));
        ends_flow(step) && furthest < step.next_ip()
    });
    last.map_or(range.end, |last| last.next_ip())
}
