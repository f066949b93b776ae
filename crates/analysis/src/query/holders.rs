//! Charges the waits for locks to what the locks' owners were doing meanwhile.
//!
//! An owner's own waits have exact times, so their overlap with a wait is known. The rest of a lock's waits is shared
//! among the owners' samples that fall within them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::nest::add_named_frame;
use emberprof_model::{LabelSetId, Note, Profile, Sample, StackEnd, StackId, label_key};

const UNKNOWN_OWNER: &str = "[owner unknown]";
const UNSAMPLED_OWNER: &str = "[owner not sampled]";

/// The samples of the threads that have owned a lock, by thread id.
pub struct Holders(FxHashMap<u32, History>);

/// Each is in order of time.
#[derive(Default)]
struct History {
    stretches: Vec<Sample>,
    instants: Vec<Sample>,
}

/// What the owners' stretches leave open of the waits that have the same labels.
#[derive(Default)]
struct Remainder {
    waits: Vec<Sample>,
    /// The owners' samples that fall within them, each with its claim on their weight.
    hits: Vec<(Sample, f64)>,
}

fn owner(profile: &Profile, labels: LabelSetId) -> Option<u32> {
    profile.labels.value(labels, label_key::OWNER)?.parse().ok()
}

impl Holders {
    /// Call this before the profile is narrowed to some waits.
    pub fn of(profile: &Profile) -> Self {
        let owners = profile.labels.sets.indices().filter_map(|labels| owner(profile, labels));
        let mut histories: FxHashMap<u32, History> = owners.map(|tid| (tid, History::default())).collect();
        for sample in &profile.samples {
            let Some(history) = histories.get_mut(&profile.threads[sample.thread].tid) else { continue };
            match sample.span {
                // Time that has no stack, or is summed from many moments, says nothing of any one.
                _ if sample.stack == StackId::EMPTY || sample.span == 0 && sample.count == 0 => {}
                0 => history.instants.push(*sample),
                _ => history.stretches.push(*sample),
            }
        }
        for History { stretches, instants } in histories.values_mut() {
            stretches.sort_by_key(|sample| sample.time);
            instants.sort_by_key(|sample| sample.time);
        }
        Self(histories)
    }

    /// Replaces the samples by their owners', with the waits' weights and labels. Those of no lock are dropped.
    pub fn charge(&self, profile: &mut Profile) {
        let mut waits = std::mem::take(&mut profile.samples);
        waits.retain(|wait| profile.labels.value(wait.labels, label_key::LOCK).is_some());
        let mut remainders: BTreeMap<LabelSetId, Remainder> = BTreeMap::new();
        let mut unknown = Vec::new();
        for wait in waits {
            match owner(profile, wait.labels).and_then(|tid| self.0.get(&tid)) {
                Some(history) => history.charge(wait, &mut profile.samples, remainders.entry(wait.labels).or_default()),
                None => unknown.push(wait),
            }
        }
        let unsampled = remainders.into_values().flat_map(|it| it.share_out(&mut profile.samples)).collect();
        for (name, waits) in [(UNKNOWN_OWNER, unknown), (UNSAMPLED_OWNER, unsampled)] {
            if !waits.is_empty() {
                let frame = add_named_frame(profile, name.to_owned());
                let stack = profile.stacks.add(StackId::EMPTY, frame);
                profile.samples.extend(waits.into_iter().map(|wait| Sample { stack, end: StackEnd::Root, ..wait }));
            }
        }
        profile.samples.sort_by_key(|sample| sample.time);
        // These describe the whole run, and would pass what was left out for unsampled.
        (profile.run.cpu_time, profile.run.kernel_time) = (None, None);
        let text = "each wait for a lock is charged to the stack that the lock's owner had meanwhile".to_owned();
        profile.notes.push(Note { warning: false, text });
    }
}

impl History {
    fn charge(&self, wait: Sample, charged: &mut Vec<Sample>, remainder: &mut Remainder) {
        let as_held =
            |held: &Sample, part: Sample| Sample { thread: held.thread, stack: held.stack, end: held.end, ..part };
        let end = wait.time.saturating_add(wait.span.max(1));
        let first = self.stretches.partition_point(|held| held.time.saturating_add(held.span) <= wait.time);
        let mut rest = wait;
        let mut covered_until = wait.time;
        for held in self.stretches[first..].iter().take_while(|held| held.time < end) {
            let held_until = held.time.saturating_add(held.span);
            let Some(part) = wait.clipped(held.time.max(covered_until), held_until) else { continue };
            covered_until = held_until;
            rest.weight -= part.weight;
            charged.push(as_held(held, Sample { count: std::mem::take(&mut rest.count), ..part }));
        }
        if rest.weight > 0 {
            // A brief wait that was seen stands for others that were not.
            let density = wait.weight as f64 / wait.span.max(1) as f64;
            let within = self.instants[self.instants.partition_point(|held| held.time < wait.time)..].iter();
            let hit = |held: &Sample| {
                (as_held(held, Sample { time: held.time, span: 0, ..wait }), density * held.weight as f64)
            };
            remainder.hits.extend(within.take_while(|held| held.time < end).map(hit));
            remainder.waits.push(rest);
        }
    }
}

impl Remainder {
    /// Gives the waits back if no sample has fallen within them.
    fn share_out(self, charged: &mut Vec<Sample>) -> Vec<Sample> {
        let claims: f64 = self.hits.iter().map(|(_, claim)| claim).sum();
        if claims <= 0.0 {
            return self.waits;
        }
        let total = self.waits.iter().fold(0u64, |sum, wait| sum.saturating_add(wait.weight));
        let mut claimed = 0.0;
        let mut given = 0;
        for (hit, claim) in self.hits {
            claimed += claim;
            let due = ((total as f64 * (claimed / claims)).round() as u64).clamp(given, total);
            charged.push(Sample { weight: due - given, count: 1, ..hit });
            given = due;
        }
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use emberprof_model::Thread;

    use super::super::fixture::{self, MS};
    use super::*;

    #[test]
    fn a_wait_goes_to_what_its_owner_did_meanwhile_and_to_nothing_else() {
        let mut profile = fixture::real_time(&[
            ("request;sleep", 10, 40),
            ("other;sleep", 60, 5),
            ("idle;sleep", 70, 9),
            ("request;sleep", 90, 2),
            ("evict;sleep", 0, 30),
            ("copy", 30, 10),
            ("innocent", 50, 10),
        ]);
        let janitor = profile.threads.push(Thread::new(7, 8, "app", "janitor"));
        profile.samples[4..].iter_mut().for_each(|sample| sample.thread = janitor);
        fixture::label(&mut profile, 0, "lock=cache owner=8");
        fixture::label(&mut profile, 1, "lock=log");
        fixture::label(&mut profile, 3, "lock=brief owner=8");
        Holders::of(&profile).charge(&mut profile);
        let outermost = |sample: &Sample| {
            let frame = profile.stacks.frames(sample.stack).last().unwrap();
            (profile.functions[profile.frames[frame].places[0].function].name.as_str(), sample.weight / MS)
        };
        let charged: Vec<_> = profile.samples.iter().map(outermost).collect();
        assert_eq!(charged, [("evict", 20), ("copy", 20), (UNKNOWN_OWNER, 5), (UNSAMPLED_OWNER, 2)]);
    }
}
