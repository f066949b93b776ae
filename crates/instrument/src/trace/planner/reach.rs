//! Finds the functions that the filters could let into a trace, so that the others need not be hooked.

use std::collections::BinaryHeap;

use crate::abi::patch::Callee;
use crate::arch::Survey;
use crate::trace::catalog::Verdict;

/// What is known of the calls that come into a binary.
pub struct Entrances {
    /// How many levels of calls are kept from a function that an `only` filter names.
    pub depth: u32,
    /// How many are kept from a function that is called from outside.
    pub from_outside: u32,
}

/// Tells for each function whether it can be kept. `verdicts` has nothing for those that will not be hooked anyway.
///
/// Any call through a pointer or into another binary is taken to reach every function whose address is taken.
pub fn can_appear(survey: &Survey, verdicts: &[Option<Verdict>], entrances: Entrances) -> Vec<bool> {
    // One more node stands for all callers that cannot be seen.
    let unseen = verdicts.len();
    let mut edges = vec![Vec::new(); unseen + 1];
    let mut is_called = vec![false; unseen];
    for facts in &survey.facts {
        let callees =
            facts.calls.iter().chain(&facts.tail_calls).chain(facts.jumps_indirectly.then_some(&Callee::Unknown));
        edges[facts.whole].extend(callees.map(|callee| match *callee {
            Callee::Function(function) => {
                is_called[function] |= function != facts.whole;
                function
            }
            _ => unseen,
        }));
    }
    edges[unseen].extend((0..unseen).filter(|&function| !is_called[function] || survey.is_referenced(function)));

    let named = (0..unseen).filter(|&function| verdicts[function] == Some(Verdict::Only));
    let mut queue: BinaryHeap<_> = named.map(|function| (entrances.depth, function)).collect();
    queue.push((entrances.from_outside, unseen));
    let mut reached = vec![false; unseen + 1];
    while let Some((levels @ 1.., node)) = queue.pop() {
        let verdict = verdicts.get(node).copied().flatten();
        if !std::mem::replace(&mut reached[node], true) && verdict != Some(Verdict::Except) {
            queue.extend(edges[node].iter().map(|&callee| (levels - u32::from(verdict.is_some()), callee)));
        }
    }
    // A function that is left out needs its hooks only to hide what it calls.
    let appears = |function: usize| match verdicts[function] {
        Some(Verdict::Except) => !edges[function].is_empty(),
        verdict => verdict.is_some() && reached[function],
    };
    (0..unseen).map(appears).collect()
}
