//! Self and total figures straight from a profile's stacks. A call tree gives the same, but takes longer to build than
//! all the rest of a flat report.

use index_vec::{IndexVec, index_vec};

use super::label::{LabelId, Labeller};
use super::tally::Tally;
use emberprof_model::{FrameId, NO_STACK, Profile, StackId, Stacks};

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
    let totals = totals(profile, |stack| positions[stack] > 0, |stack| sums[positions[stack] as usize].1, labeller);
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
    let own = |stack: StackId| Tally { weight: weights[stack], ..Tally::default() };
    totals(profile, |stack| weights[stack] > 0, own, labeller)
        .into_iter_enumerated()
        .map(|(label, total)| (label, total.weight))
        .collect()
}

/// A stack in the order of a walk that visits each before its callees.
#[derive(Clone, Copy)]
struct Visit {
    frame: FrameId,
    /// The stack if it has something of its own, and otherwise the empty one.
    owner: StackId,
    /// How many visits it and all under it take.
    size: u32,
}

/// Orders the stacks that have something of their own, and their callers. The others' frames must get no labels.
///
/// Following links from stack to stack would wait for memory at every branch. Here no access waits for another.
fn visits(stacks: &Stacks, has_own: impl Fn(StackId) -> bool) -> Vec<Visit> {
    let mut sizes: IndexVec<StackId, u32> = index_vec![0; stacks.count()];
    for (stack, caller, _) in stacks.iter().rev() {
        sizes[stack] += u32::from(sizes[stack] > 0 || has_own(stack));
        sizes[caller] += sizes[stack];
    }
    let blank = Visit { frame: FrameId::new(0), owner: StackId::EMPTY, size: 0 };
    let mut visits = vec![blank; std::mem::take(&mut sizes[StackId::EMPTY]) as usize];
    // Once a stack has its position, its entry is the position for its next callee.
    let mut next = sizes;
    for (stack, caller, frame) in stacks.iter() {
        if let (size @ 1.., position) = (next[stack], next[caller]) {
            (next[caller], next[stack]) = (position + size, position + 1);
            visits[position as usize] =
                Visit { frame, owner: if has_own(stack) { stack } else { StackId::EMPTY }, size };
        }
    }
    visits
}

/// What the stacks that hold each label add up to, in which recursion counts once.
fn totals(
    profile: &Profile,
    has_own: impl Fn(StackId) -> bool,
    own: impl Fn(StackId) -> Tally,
    labeller: &mut Labeller<'_>,
) -> IndexVec<LabelId, Tally> {
    /// So many sums are fetched at once, for the same reason.
    const BATCH: usize = 1024;
    let mut totals: IndexVec<LabelId, Tally> = IndexVec::new();
    let mut is_on_path: IndexVec<LabelId, bool> = IndexVec::new();
    // For each visit on the path: where it ends, the sum under it so far, and how many labels were open before it.
    let mut path: Vec<(usize, Tally, usize)> = Vec::new();
    let mut open: Vec<LabelId> = Vec::new();
    let (mut position, mut owned) = (0, Vec::new());
    for batch in visits(&profile.stacks, has_own).chunks(BATCH) {
        owned.extend(batch.iter().rev().filter(|visit| visit.owner != StackId::EMPTY).map(|visit| own(visit.owner)));
        for visit in batch {
            let end = position + visit.size as usize;
            let sum = owned.pop_if(|_| visit.owner != StackId::EMPTY).unwrap_or_default();
            // A caller with nothing besides this callee has the same sum, so they share an entry.
            if path.last().is_none_or(|(outer_end, outer_sum, _)| *outer_end != end || *outer_sum != Tally::default()) {
                path.push((end, sum, open.len()));
            } else if let Some((_, shared, _)) = path.last_mut() {
                *shared = sum;
            }
            for &label in labeller.frame(visit.frame) {
                if label >= totals.len() {
                    totals.resize(label.index() + 1, Tally::default());
                    is_on_path.resize(label.index() + 1, false);
                }
                if !std::mem::replace(&mut is_on_path[label], true) {
                    open.push(label);
                }
            }
            position += 1;
            while let Some((_, sum, first)) = path.pop_if(|(end, ..)| *end == position) {
                for label in open.drain(first..) {
                    totals[label] += sum;
                    is_on_path[label] = false;
                }
                path.last_mut().into_iter().for_each(|(_, outer_sum, _)| *outer_sum += sum);
            }
        }
    }
    totals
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
