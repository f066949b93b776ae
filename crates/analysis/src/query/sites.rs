//! Charges each sample to the line that its program's author would look at: the innermost one of their own code, or
//! failing that of a package, and so on.

use std::cmp::Reverse;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::flat::total_weights;
use super::label::{Grain, Labeller, same_functions};
use super::managed::{is_compiled_ahead, is_managed, is_native};
use super::origin::{Origin, origins};
use super::tally::Tally;
use emberprof_model::{Frame, FunctionId, Place, Profile, Sample, StackId};

/// The place in a stack that its weight is charged to.
#[derive(Clone, Copy, Debug)]
struct Asker {
    /// The stack whose innermost frame has the place, and its index there.
    stack: StackId,
    index: u32,
    /// What it has called, unless that is only the runtime's machinery.
    callee: Option<FunctionId>,
    /// Whether the sample is in the place itself.
    is_leaf: bool,
}

/// What is charged to one function.
#[derive(Clone, Debug)]
pub struct Site {
    pub function: FunctionId,
    pub tally: Tally,
    /// Its heaviest line, of those that call `callee` if it has one, and the weight of that line.
    pub place: Place,
    pub on_line: u64,
    /// The part of its weight that lies in what it called.
    pub in_callees: u64,
    /// The part of that for which it called only the runtime's native code.
    pub in_machinery: u64,
    /// The callee with more than half of its weight, if there is one.
    pub callee: Option<FunctionId>,
}

pub struct Attribution {
    pub origins: IndexVec<FunctionId, Origin>,
    /// See [`is_managed`].
    pub is_managed: bool,
    /// For each function, whether it is native code in a program of another language.
    is_machinery: IndexVec<FunctionId, bool>,
    same: IndexVec<FunctionId, FunctionId>,
    askers: IndexVec<StackId, Option<Asker>>,
}

impl Attribution {
    pub fn of(profile: &Profile) -> Self {
        let is_managed = is_managed(profile);
        let has_runtime = is_managed || profile.functions.iter().any(|function| is_compiled_ahead(function.language));
        let mut this = Self {
            origins: origins(profile),
            is_managed,
            is_machinery: profile.functions.iter().map(|it| has_runtime && is_native(it.language)).collect(),
            same: same_functions(profile),
            askers: index_vec![None],
        };
        let mut ranks: IndexVec<StackId, (bool, Origin)> = index_vec![(true, Origin::Standard)];
        for (stack, caller, frame) in profile.stacks.iter() {
            let mut asker = this.askers[caller];
            let mut best = ranks[caller];
            for (index, place) in profile.frames[frame].places.iter().enumerate().rev() {
                let rank = (this.is_machinery[place.function], this.origins[place.function]);
                match &mut asker {
                    Some(asker) if rank > best => {
                        asker.callee = asker.callee.or(Some(this.same[place.function]).filter(|_| rank.0 == best.0));
                        asker.is_leaf = false;
                    }
                    _ => {
                        asker = Some(Asker { stack, index: index as u32, callee: None, is_leaf: true });
                        best = rank;
                    }
                }
            }
            this.askers.push(asker);
            ranks.push(best);
        }
        this
    }

    /// Whether the author of the program wrote it, in the language that the program is in.
    pub fn is_own(&self, function: FunctionId) -> bool {
        self.origins[function] == Origin::Own && !self.is_machinery[function]
    }

    pub fn is_machinery(&self, function: FunctionId) -> bool {
        self.is_machinery[function]
    }

    /// The function that a stack is charged to.
    pub fn function(&self, profile: &Profile, stack: StackId) -> Option<FunctionId> {
        Some(self.same[place_of(profile, self.askers[stack]?).function])
    }

    /// What some samples are charged to, heaviest first. Those without a stack are charged to nothing.
    pub fn sites<'a>(&self, profile: &Profile, samples: impl IntoIterator<Item = &'a Sample>) -> Vec<Site> {
        let mut by_stack: FxHashMap<StackId, Tally> = FxHashMap::default();
        samples.into_iter().for_each(|sample| *by_stack.entry(sample.stack).or_default() += sample.into());
        let mut parts: FxHashMap<FunctionId, Vec<(Asker, Tally)>> = FxHashMap::default();
        for (stack, tally) in by_stack {
            if let Some(asker) = self.askers[stack] {
                parts.entry(self.same[place_of(profile, asker).function]).or_default().push((asker, tally));
            }
        }
        let site = |(function, parts): (FunctionId, Vec<(Asker, Tally)>)| {
            let tally: Tally = parts.iter().map(|&(_, tally)| tally).sum();
            let callee = heaviest(parts.iter().filter_map(|(asker, tally)| Some((asker.callee?, tally.weight))));
            let callee = callee.filter(|&(_, weight)| weight > tally.weight / 2).map(|(callee, _)| callee);
            let line_of = |asker| {
                let place = place_of(profile, asker);
                (place.file, place.line)
            };
            let calling = parts.iter().filter(|(asker, _)| callee.is_none() || asker.callee == callee);
            let ((file, line), _) = heaviest(calling.map(|&(asker, tally)| (line_of(asker), tally.weight)))?;
            let weight_of = |test: &dyn Fn(Asker) -> bool| {
                parts.iter().filter(|&&(asker, _)| test(asker)).map(|&(_, tally)| tally).sum::<Tally>().weight
            };
            Some(Site {
                function,
                tally,
                place: Place { file: file.or(profile.functions[function].file), line, ..Place::in_function(function) },
                on_line: weight_of(&|asker| line_of(asker) == (file, line)),
                in_callees: weight_of(&|asker| !asker.is_leaf),
                in_machinery: weight_of(&|asker| !asker.is_leaf && asker.callee.is_none()),
                callee,
            })
        };
        let mut sites: Vec<Site> = parts.into_iter().filter_map(site).filter(|site| site.tally.weight > 0).collect();
        sites.sort_by_key(|site| (Reverse(site.tally.weight), &profile.functions[site.function].name, site.function));
        sites
    }

    /// The innermost function under which lies more than `share` of some samples, and how much does.
    ///
    /// Only functions that pass `counts` are considered.
    pub fn narrowest<'a>(
        &self,
        profile: &Profile,
        samples: impl IntoIterator<Item = &'a Sample>,
        share: f64,
        counts: impl Fn(FunctionId) -> bool,
    ) -> Option<(FunctionId, u64)> {
        let weights = stack_weights(profile, samples);
        let least = weights.iter().map(|&weight| weight as f64).sum::<f64>() * share;
        let mut labeller = Labeller::new(profile, Grain::Function);
        let totals = total_weights(profile, &weights, &mut labeller);
        let totals = totals.into_iter().filter_map(|(label, total)| Some((labeller.labels[label].function?, total)));
        let mut candidates: FxHashMap<_, _> =
            totals.filter(|&(it, total)| total as f64 > least && counts(it)).collect();
        let smallest = *candidates.values().min()?;
        candidates.retain(|_, total| *total == smallest);
        // Functions with equal totals are on the same stacks, so any one of those says which is inside.
        let mut innermost: IndexVec<StackId, Option<FunctionId>> = index_vec![None];
        for (stack, caller, frame) in profile.stacks.iter() {
            let mut functions = profile.frames[frame].places.iter().map(|place| self.same[place.function]);
            let found = functions.find(|function| candidates.contains_key(function)).or(innermost[caller]);
            if found.is_some() && weights[stack] > 0 {
                return found.map(|function| (function, smallest));
            }
            innermost.push(found);
        }
        None
    }

    /// Ends the stacks of the samples that pass `chosen` at the place that they are charged to.
    pub fn cut_stacks(&self, profile: &mut Profile, chosen: impl Fn(&Sample) -> bool) {
        let mut cut = FxHashMap::default();
        for sample in profile.samples.iter_mut().filter(|sample| chosen(sample)) {
            let Some(&Some(Asker { stack, index, .. })) = self.askers.get(sample.stack) else { continue };
            sample.stack = *cut.entry((stack, index)).or_insert_with(|| match profile.stacks.split(stack) {
                Some((caller, frame)) if index > 0 => {
                    let frame = &profile.frames[frame];
                    let shorter = Frame { places: frame.places[index as usize..].to_vec(), ..*frame };
                    profile.stacks.add(caller, profile.frames.push(shorter))
                }
                _ => stack,
            });
        }
    }
}

/// The line of a function under which most of some samples lie.
pub fn busiest_line<'a>(
    profile: &Profile,
    samples: impl IntoIterator<Item = &'a Sample>,
    function: FunctionId,
) -> Place {
    let (same, mut weights) = (same_functions(profile), stack_weights(profile, samples));
    let mut lines = Vec::new();
    for (stack, caller, frame) in profile.stacks.iter().rev() {
        weights[caller] = weights[caller].saturating_add(weights[stack]);
        let places = profile.frames[frame].places.iter().filter(|place| same[place.function] == same[function]);
        lines.extend(places.map(|place| ((place.file, place.line), weights[stack])));
    }
    let (file, line) = heaviest(lines).map(|(position, _)| position).unwrap_or_default();
    Place { file, line, ..Place::in_function(function) }
}

fn stack_weights<'a>(profile: &Profile, samples: impl IntoIterator<Item = &'a Sample>) -> IndexVec<StackId, u64> {
    let mut weights: IndexVec<StackId, u64> = index_vec![0; profile.stacks.count()];
    samples.into_iter().for_each(|it| weights[it.stack] = weights[it.stack].saturating_add(it.weight));
    weights
}

fn place_of(profile: &Profile, asker: Asker) -> Place {
    let frame = profile.stacks.leaf(asker.stack).expect("an asker is a place of a frame");
    profile.frames[frame].places[asker.index as usize]
}

/// The key whose weights add up to the most, and their sum. Of equal ones it is the least.
pub fn heaviest<K: Copy + Ord + std::hash::Hash>(weights: impl IntoIterator<Item = (K, u64)>) -> Option<(K, u64)> {
    let mut sums: FxHashMap<K, u64> = FxHashMap::default();
    for (key, weight) in weights {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }
    sums.into_iter().max_by_key(|&(key, sum)| (sum, Reverse(key)))
}
