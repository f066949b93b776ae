//! Self and total figures straight from a profile's stacks. A call tree gives the same, but takes longer to build than
//! all the rest of a flat report.

use index_vec::{IndexVec, index_vec};

use super::label::{LabelId, Labeller};
use super::tally::Tally;
use emberprof_model::{NO_STACK, Profile, StackId, Stacks};

/// The self and the total figures of each label.
pub fn tallies(profile: &Profile, labeller: &mut Labeller<'_>) -> IndexVec<LabelId, (Tally, Tally)> {
    // Most stacks are only the callers of others, so each has a position in `sums`, where 0 is for none.
    let mut positions: IndexVec<StackId, u32> = index_vec![0; profile.stacks.count()];
    let mut sums = vec![(StackId::EMPTY, Tally::default())];
    for sample in &profile.samples {
        let position = &mut positions[sample.stack];
        if *position == 0 {
            *position = sums.len() as u32;
            sums.push((sample.stack, Tally::default()));
        }
        sums[*position as usize].1 += sample.into();
    }
    let own = |stack: StackId| (positions[stack] > 0).then(|| sums[positions[stack] as usize].1);
    let totals = totals(profile, own, labeller);
    let mut tallies: IndexVec<LabelId, _> = totals.into_iter().map(|total| (Tally::default(), total)).collect();
    for &(stack, sum) in &sums[1..] {
        if let Some(&label) = profile.stacks.leaf(stack).and_then(|frame| labeller.frame(frame).last()) {
            tallies[label].0 += sum;
        } else {
            let label = labeller.other(NO_STACK);
            tallies.resize(labeller.labels.len(), Default::default());
            tallies[label] = (sum, sum);
        }
    }
    tallies
}

/// The weight of the stacks that hold each label, given the self weight of each stack.
pub fn total_weights(
    profile: &Profile,
    weights: &IndexVec<StackId, u64>,
    labeller: &mut Labeller<'_>,
) -> Vec<(LabelId, u64)> {
    let own = |stack: StackId| (weights[stack] > 0).then(|| Tally { weight: weights[stack], ..Tally::default() });
    totals(profile, own, labeller).into_iter_enumerated().map(|(label, total)| (label, total.weight)).collect()
}

/// Where a walk goes from a stack. The empty stack is nobody's callee, so it stands for none.
#[derive(Clone, Copy)]
struct Links {
    first_callee: StackId,
    next_sibling: StackId,
}

/// Links the stacks that have something of their own, and their callers. The others' frames must get no labels.
fn link(stacks: &Stacks, has_own: impl Fn(StackId) -> bool) -> IndexVec<StackId, Links> {
    let mut links = index_vec![Links { first_callee: StackId::EMPTY, next_sibling: StackId::EMPTY }; stacks.count()];
    for (stack, caller, _) in stacks.iter().rev() {
        if links[stack].first_callee != StackId::EMPTY || has_own(stack) {
            links[stack].next_sibling = std::mem::replace(&mut links[caller].first_callee, stack);
        }
    }
    links
}

/// What the stacks that hold each label add up to, in which recursion counts once.
///
/// A walk enters each stack and later leaves it. Most have one callee and nothing of their own, and leaving those
/// changes no sum but their label's.
fn totals(
    profile: &Profile,
    own: impl Fn(StackId) -> Option<Tally>,
    labeller: &mut Labeller<'_>,
) -> IndexVec<LabelId, Tally> {
    let links = link(&profile.stacks, |stack| own(stack).is_some());
    // Each label's total, and how often it is on the path.
    let mut labels: IndexVec<LabelId, (Tally, u32)> = IndexVec::new();
    // The sum under the stack that is being left, and for some of its callers that of the callees already left.
    let mut below = Tally::default();
    let mut earlier: Vec<(StackId, Tally)> = Vec::new();
    let mut stack = links[StackId::EMPTY].first_callee;
    let mut is_entering = true;
    while let Some((caller, frame)) = profile.stacks.split(stack) {
        let Links { first_callee, next_sibling } = links[stack];
        if is_entering {
            for &label in labeller.frame(frame) {
                if label >= labels.len() {
                    labels.resize(label.index() + 1, Default::default());
                }
                labels[label].1 += 1;
            }
            if first_callee != StackId::EMPTY {
                stack = first_callee;
                continue;
            }
        }
        if let Some(own) = own(stack) {
            below += own;
        }
        if let Some((_, sum)) = earlier.pop_if(|(of, _)| *of == stack) {
            below += sum;
        }
        for &label in labeller.frame(frame) {
            let (total, times_on_path) = &mut labels[label];
            *times_on_path -= 1;
            if *times_on_path == 0 {
                *total += below;
            }
        }
        is_entering = next_sibling != StackId::EMPTY;
        if is_entering {
            match earlier.last_mut().filter(|(of, _)| *of == caller) {
                Some((_, sum)) => *sum += std::mem::take(&mut below),
                None => earlier.push((caller, std::mem::take(&mut below))),
            }
        }
        stack = if is_entering { next_sibling } else { caller };
    }
    labels.into_iter().map(|(total, _)| total).collect()
}

#[cfg(test)]
mod tests {
    use crate::query::fixture::profile;
    use crate::query::graph::Choice;
    use crate::query::label::Grain;
    use crate::query::rows::{rows, rows_by};
    use crate::query::shallow::Shallow;
    use crate::query::tree::CallTree;

    #[test]
    fn gives_the_rows_of_the_call_tree() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stack =
            |_| (0..random.usize(..8)).map(|_| random.choice(["a;", "b;", "c+a;", "d;"]).unwrap()).collect();
        let stacks: Vec<String> = (0..200).map(&mut stack).chain(["d;c;e".to_owned()]).collect();
        let mut profile = profile(&stacks.iter().map(String::as_str).zip(1..).collect::<Vec<_>>());
        // The one stack in which `c` is not inlined has no sample, so its row must not tell of that.
        profile.samples.pop();
        for grain in [Grain::Function, Grain::Copy, Grain::Line, Grain::Instruction, Grain::File, Grain::Library] {
            assert_eq!(rows_by(&profile, grain, &Choice::default()), rows(&CallTree::by(&profile, grain)), "{grain:?}");
        }
        let figures = |row: crate::query::row::Row| (row.label, row.own.weight, row.own.count, row.total.weight);
        let expected = Vec::from_iter(rows(&CallTree::of(&profile)).into_iter().map(figures));
        assert_eq!(Vec::from_iter(Shallow::default().finish(&mut profile).into_iter().map(figures)), expected);
    }
}
