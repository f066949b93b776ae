//! The ways in which an event can be sampled, and the choice of the one that suits the program just now.
//!
//! An inherited event cannot be changed, only turned on and off for all threads at once. So each tier is an event of
//! its own, of which one is on at a time.

use std::io;

use emberprof_pipeline::Timestamp;

use crate::perf::{Handle, Rate, Reports, Ring, Sampling, Start, Subject};

/// The copy of a sample that is read in place. It keeps the innermost frames true where the read comes late.
const SMALL_COPY: u32 = 8 << 10;
/// At the short period, larger copies would overrun the rings.
const SHORT_COPY: u32 = 16 << 10;
/// The short period is the usual one divided by a number in this range, which varies from thread to thread.
const SHORT_DIVISORS: std::ops::Range<f64> = 3.0..6.0;
/// The sparse period is so many times the usual one. At the usual rate that leaves over 400 samples a second.
const SPARSENESS: f64 = 2.3;
/// A period under this is short enough for any thread.
const MIN_DIVIDED_PERIOD: u64 = 400_000;
/// Lives are short when there is one for every so many periods of CPU time, and are not at twice as many.
const SHORT_LIFE: f64 = 10.0;
/// The fewest ends of threads in recent time that count as a trend.
const MIN_ENDS: f64 = 6.0;
/// Recent time is about this long, in nanoseconds.
const MEMORY: f64 = 200e6;
/// A recording begins in place, since the first stacks may need that, and stays so for this long after each that does.
const FIRST_PATIENCE: u64 = 150_000_000;
/// Each time that leaving turns out to be a mistake, patience is multiplied by this, up to a minute.
const PATIENCE_GROWTH: u64 = 8;
const MAX_PATIENCE: u64 = 60_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// The kernel copies the top of the stack, and wakes nobody.
    Copy,
    /// Each sample wakes its processor's reader.
    InPlace,
    /// The same at a lower rate, which costs less than waking a reader only to skip a sample.
    Sparse,
    /// A shorter period. An inherited event first fires after a whole one, so it never sees the start of a life.
    Short,
}

/// What samples have shown since the last look.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// A copy has not been enough.
    pub exhausted_copy: bool,
    /// The most bytes of stack that a whole walk has needed, or the most possible if no copy would have done.
    pub deepest: u64,
    pub sampled: u64,
    /// The part of `sampled` whose threads cost more than their budget to read at the usual rate.
    pub over_budget: u64,
    pub ended_threads: u64,
}

/// Which tier is on, and whether the readers are to wake for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub tier: Tier,
    pub in_place: bool,
}

/// The open events of every tier.
pub struct Tiers {
    /// Each tier's handles are in the same order of threads and processors.
    tiers: Vec<(Tier, Sampling, Vec<Handle>)>,
    /// Whether the tiers that wake readers are to report switches too, because no other event does.
    switches: bool,
    policy: Policy,
    /// A thread that is started during a change can miss it, so each change is made twice.
    unconfirmed: Option<Tier>,
}

impl Tiers {
    /// The most events that a thread has on one processor.
    pub const COUNT: usize = 4;

    /// One tier that serves for everything, at a higher cost.
    pub fn single(sampling: Sampling, switches: bool) -> Self {
        let policy = Policy::new(None, sampling.stack, true);
        Self { tiers: vec![(Tier::InPlace, sampling, Vec::new())], switches, policy, unconfirmed: None }
    }

    /// The one tier of a cgroup or a machine, where some process always has to be read in place.
    pub fn wide(sampling: Sampling) -> Self {
        Self::single(Sampling { stack: sampling.stack.min(SHORT_COPY), ..sampling }, true)
    }

    pub fn new(sampling: Sampling, switches: bool, in_place: bool) -> Self {
        let small = Sampling { stack: sampling.stack.min(SMALL_COPY), ..sampling };
        let mut tiers = vec![(Tier::Copy, sampling), (Tier::InPlace, small)];
        let period = clock_period(&sampling);
        if let Some(period) = period {
            tiers.push((
                Tier::Sparse,
                Sampling { rate: Rate::Period(((period as f64 * SPARSENESS) as u64).min(1 << 62)), ..small },
            ));
        }
        if let Some(period) = period.filter(|&period| period >= MIN_DIVIDED_PERIOD) {
            let rate = Rate::Period(short_period(period));
            tiers.push((Tier::Short, Sampling { rate, stack: sampling.stack.min(SHORT_COPY), ..sampling }));
        }
        let tiers = tiers.into_iter().map(|(tier, sampling)| (tier, sampling, Vec::new())).collect();
        Self { tiers, switches, policy: Policy::new(period, sampling.stack, in_place), unconfirmed: None }
    }

    pub fn choice(&self) -> Choice {
        self.policy.choice
    }

    /// About the period of the tier that is on, if the event is a clock.
    pub fn period(&self) -> Option<u64> {
        clock_period(&self.tiers.iter().find(|(tier, ..)| *tier == self.policy.choice.tier)?.1)
    }

    /// Opens each tier on a subject, for each ring.
    pub fn follow(&mut self, subject: Subject, rings: &[&Ring], start: Start) -> io::Result<()> {
        let open = |&(tier, sampling, _): &(Tier, Sampling, Vec<Handle>)| {
            let wakeups = tier != Tier::Copy;
            let reports = Reports { samples: true, wakeups, switches: wakeups && self.switches, tasks: false };
            let start = if tier == self.policy.choice.tier { start } else { Start::Later };
            rings.iter().map(|ring| sampling.follow(subject, ring, reports, start)).collect::<io::Result<Vec<_>>>()
        };
        let opened = self.tiers.iter().map(open).collect::<io::Result<Vec<_>>>()?;
        self.tiers.iter_mut().zip(opened).for_each(|((.., handles), more)| handles.extend(more));
        Ok(())
    }

    /// Turns on the tier that suits the program now.
    pub fn adapt(&mut self, now: Timestamp, demand: Demand) -> Choice {
        if self.tiers.len() == 1 {
            return self.policy.choice;
        }
        let before = self.policy.choice.tier;
        let choice = self.policy.choose(now, demand);
        let unconfirmed = std::mem::replace(&mut self.unconfirmed, (before != choice.tier).then_some(before));
        for old in [unconfirmed, Some(before)].into_iter().flatten().filter(|&old| old != choice.tier) {
            for (on, off) in self.handles(choice.tier).iter().zip(self.handles(old)) {
                on.enable();
                off.disable();
            }
        }
        if let (Tier::Short, Some(period), 1..) = (choice.tier, self.policy.period, demand.ended_threads) {
            self.handles(Tier::Short).iter().for_each(|handle| handle.set_period(short_period(period)));
        }
        choice
    }

    /// Ends all sampling.
    pub fn disable(&self) {
        self.handles(self.policy.choice.tier).iter().for_each(Handle::disable);
    }

    fn handles(&self, wanted: Tier) -> &[Handle] {
        self.tiers.iter().find(|(tier, ..)| *tier == wanted).map_or(&[], |(.., handles)| handles)
    }
}

fn clock_period(sampling: &Sampling) -> Option<u64> {
    if let (Rate::Period(period), true) = (sampling.rate, sampling.counter.is_clock()) { Some(period) } else { None }
}

fn short_period(period: u64) -> u64 {
    (period as f64 / (SHORT_DIVISORS.start + fastrand::f64() * (SHORT_DIVISORS.end - SHORT_DIVISORS.start))) as u64
}

struct Policy {
    choice: Choice,
    /// The usual one, if the event is a clock.
    period: Option<u64>,
    copy: u32,
    patience: u64,
    last_need: Option<Timestamp>,
    last_look: Timestamp,
    /// The figures of [`Demand`] over recent time.
    sampled: f64,
    over_budget: f64,
    ended_threads: f64,
}

impl Policy {
    fn new(period: Option<u64>, copy: u32, in_place: bool) -> Self {
        Self {
            choice: Choice { tier: if in_place { Tier::InPlace } else { Tier::Copy }, in_place },
            period,
            copy,
            patience: FIRST_PATIENCE,
            last_need: None,
            last_look: Timestamp(0),
            sampled: 0.0,
            over_budget: 0.0,
            ended_threads: 0.0,
        }
    }

    fn choose(&mut self, now: Timestamp, demand: Demand) -> Choice {
        let kept = (-(now.since(std::mem::replace(&mut self.last_look, now)) as f64) / MEMORY).exp();
        self.sampled = self.sampled * kept + demand.sampled as f64;
        self.over_budget = self.over_budget * kept + demand.over_budget as f64;
        self.ended_threads = self.ended_threads * kept + demand.ended_threads as f64;
        let are_lives_short = self.are_lives_short();
        let in_place = self.wants_in_place(now, &demand, are_lives_short);
        let costly_share = if self.choice.tier == Tier::Sparse { 0.1 } else { 0.5 };
        let tier = match in_place {
            _ if are_lives_short => Tier::Short,
            true if self.period.is_some() && self.over_budget > costly_share * self.sampled => Tier::Sparse,
            true => Tier::InPlace,
            false => Tier::Copy,
        };
        self.choice = Choice { tier, in_place };
        self.choice
    }

    fn are_lives_short(&self) -> bool {
        let Some(period) = self.period.filter(|&period| period >= MIN_DIVIDED_PERIOD) else { return false };
        let slack = if self.choice.tier == Tier::Short { 2.0 } else { 1.0 };
        self.ended_threads * slack >= MIN_ENDS && self.sampled < self.ended_threads * SHORT_LIFE * slack * period as f64
    }

    fn wants_in_place(&mut self, now: Timestamp, demand: &Demand, are_lives_short: bool) -> bool {
        let copy = if are_lives_short { self.copy.min(SHORT_COPY) } else { self.copy };
        if demand.exhausted_copy || demand.deepest > copy.into() {
            // A program that has needed it once is likely to again, after a pause or in its next child.
            if !self.choice.in_place || self.patience == FIRST_PATIENCE {
                self.patience = (self.patience * PATIENCE_GROWTH).min(MAX_PATIENCE);
            }
            self.last_need = Some(now);
            return true;
        }
        // Only time in which the program runs can show that it does without, and meanwhile being ready costs nothing.
        let last_need = self.last_need.get_or_insert(now);
        self.choice.in_place && (demand.sampled == 0 || now < *last_need + self.patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The choice after each of some stretches, each so many milliseconds with this demand in every one.
    fn choices<const N: usize>(stretches: [(u64, Demand); N]) -> [(Tier, bool); N] {
        let mut policy = Policy::new(Some(MS), 65_000, true);
        let mut now = Timestamp(1 << 40);
        stretches.map(|(length, demand)| {
            for _ in 0..length {
                now = now + MS;
                policy.choose(now, demand);
            }
            (policy.choice.tier, policy.choice.in_place)
        })
    }

    #[test]
    fn the_tier_follows_what_the_program_does() {
        let shallow = Demand { sampled: MS, deepest: 4000, ..Demand::default() };
        let cut = Demand { exhausted_copy: true, ..shallow };
        let costly = Demand { deepest: 200_000, over_budget: MS, ..shallow };
        let brief = Demand { ended_threads: 1, ..shallow };
        assert_eq!(
            choices([(100, shallow), (100, shallow), (1, cut), (900, shallow), (300, costly), (3000, shallow)]),
            [
                (Tier::InPlace, true),
                (Tier::Copy, false),
                (Tier::InPlace, true),
                (Tier::InPlace, true),
                (Tier::Sparse, true),
                (Tier::Copy, false)
            ]
        );
        assert_eq!(
            choices([(5000, Demand::default()), (20, brief), (2000, shallow)]),
            [(Tier::InPlace, true), (Tier::Short, false), (Tier::Copy, false)]
        );
    }
}
