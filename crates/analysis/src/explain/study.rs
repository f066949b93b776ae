//! What all kinds of finding need to know of a profile, and the phrases that they share.

use super::Finding;
use crate::query::compilers::Compilers;
use crate::query::group::is_queued;
use crate::query::idle::idle_threads;
use crate::query::label::file_name;
use crate::query::origin::Origin;
use crate::query::processes::is_build;
use crate::query::row::MIN_SAMPLES_TO_RANK;
use crate::query::sites::{Attribution, Site};
use crate::query::tally::Tally;
use crate::render::names::shorten;
use crate::render::number::{amount, percentage};
use emberprof_model::{Activity, FunctionId, Mode, ObjectKind, Place, Profile, Sample, StackId, Unit};

/// The columns that a name may take in a sentence.
const NAME_WIDTH: usize = 64;
/// A pattern for a longer name has only its start.
const PATTERN_LENGTH: usize = 100;

/// Parts of the names of a runtime's functions that only pass a call on.
const GLUE: [&str; 6] = ["CEntry", "Call", "call", "Trampoline", "_PyEval", "vm_exec"];

/// What a sample's weight went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// The program's own work, with what the runtime and the kernel did on its stack.
    Program,
    Queued,
    Blocked,
    /// Waiting for work, in a thread that does next to nothing else.
    Idle,
    Collector,
    Compiler,
    /// Time in the kernel, or elsewhere, that has no stack of the program's.
    Unplaced,
}

pub struct Study<'a> {
    pub profile: &'a Profile,
    pub attribution: Attribution,
    pub is_build: bool,
    /// For each sample.
    uses: Vec<Use>,
    /// What shares are of: all weight but that of idle threads.
    pub whole: u64,
    has_idle_threads: bool,
}

impl<'a> Study<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let (compilers, idle) = (Compilers::of(profile), idle_threads(profile));
        let is_unplaced = |stack: StackId| {
            profile.stacks.split(stack).is_none_or(|(caller, frame)| {
                caller == StackId::EMPTY && profile.objects[profile.frames[frame].object].kind == ObjectKind::Kernel
            })
        };
        let classify = |sample: &Sample| match sample.activity {
            _ if idle.contains(&sample.thread) => Use::Idle,
            Activity::Blocked if compilers.has(sample) => Use::Idle,
            Activity::Blocked => Use::Blocked,
            _ if is_queued(profile, sample) => Use::Queued,
            Activity::GcThread => Use::Collector,
            _ if compilers.has(sample) => Use::Compiler,
            _ if is_unplaced(sample.stack) => Use::Unplaced,
            Activity::Running | Activity::Gc => Use::Program,
        };
        let attribution = Attribution::of(profile);
        let uses: Vec<Use> = profile.samples.iter().map(classify).collect();
        let has_idle_threads = uses.contains(&Use::Idle);
        let is_build = is_build(profile, &attribution);
        let mut study = Self { profile, attribution, is_build, uses, whole: 0, has_idle_threads };
        study.whole = profile.total().saturating_sub(study.weight(&[Use::Idle]));
        study
    }

    pub fn samples<'s>(&'s self, uses: &'s [Use]) -> impl Iterator<Item = &'a Sample> + Clone + 's {
        self.profile.samples.iter().zip(&self.uses).filter(|(_, it)| uses.contains(it)).map(|(sample, _)| sample)
    }

    pub fn weight(&self, uses: &[Use]) -> u64 {
        weigh(self.samples(uses))
    }

    pub fn sites<'s>(&self, samples: impl IntoIterator<Item = &'s Sample>) -> Vec<Site> {
        self.attribution.sites(self.profile, samples)
    }

    pub fn share(&self, weight: u64) -> f64 {
        ratio(weight, self.whole)
    }

    /// `41.0% of the CPU time (1.20 s)`.
    pub fn portion(&self, weight: u64) -> String {
        let busy = if self.has_idle_threads { "the busy threads' real time" } else { measure(self.profile) };
        format!("{} of {busy} ({})", percentage(weight, self.whole), amount(weight, self.profile.run.unit))
    }

    pub fn name(&self, function: FunctionId) -> String {
        quoted(&self.profile.functions[function].name)
    }

    /// `` `parse` (parse.c:12) ``.
    pub fn spot(&self, place: Place) -> String {
        let position = position(self.profile, place).map(|position| format!(" ({position})"));
        self.name(place.function) + &position.unwrap_or_default()
    }

    pub fn pattern(&self, function: FunctionId) -> String {
        pattern(&self.profile.functions[function].name)
    }

    /// What a site has called for most of its weight, as the end of a sentence.
    pub fn callee(&self, site: &Site) -> String {
        site.callee.map(|callee| format!(", in {}", self.name(callee))).unwrap_or_default()
    }

    /// The innermost function below a site that still has most of its weight among `samples`, and that says something.
    pub fn core<'s>(&self, site: &Site, samples: impl Iterator<Item = &'s Sample>) -> Option<FunctionId> {
        let Self { profile, attribution, .. } = self;
        let its = samples.filter(|sample| attribution.function(profile, sample.stack) == Some(site.function));
        // Native code of the runtime is named only where the site has called it, not where it lies between two methods.
        let is_telling = |function: FunctionId| match site.callee {
            Some(callee) if attribution.origins[callee] == Origin::Standard => false,
            _ => attribution.is_machinery(function) == (site.in_machinery > site.tally.weight / 2),
        };
        let (core, _) = attribution.narrowest(profile, its, 0.5, |it| it == site.function || is_telling(it))?;
        let is_glue = attribution.is_machinery(core) && GLUE.iter().any(|it| profile.functions[core].name.contains(it));
        (core != site.function && Some(core) != site.callee && !attribution.is_own(core) && !is_glue).then_some(core)
    }
}

impl Finding {
    /// Points at the code to look at.
    pub(super) fn at(self, profile: &Profile, place: Place) -> Self {
        let file = place.file.map(|file| profile.files[file].clone());
        Self { function: Some(place.function), file, line: place.line, ..self }
    }
}

pub fn weigh<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> u64 {
    samples.into_iter().fold(0, |sum, sample| sum.saturating_add(sample.weight))
}

pub fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Whether a weight rests on enough samples to be spoken of.
pub fn is_certain(tally: Tally) -> bool {
    (tally.weight as f64).powi(2) >= (MIN_SAMPLES_TO_RANK as f64 - 0.5) * tally.squares
}

/// What the weights of a profile are.
pub fn measure(profile: &Profile) -> &'static str {
    match (profile.run.mode, profile.run.unit) {
        (Mode::Cpu, Unit::Nanoseconds) => "the CPU time",
        (Mode::Wall, _) => "the real time",
        (Mode::Trace, _) => "the traced time",
        (_, Unit::Bytes) => "the bytes",
        _ => "the profile",
    }
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", shorten(name, NAME_WIDTH))
}

/// `parse.c:12`.
pub fn position(profile: &Profile, place: Place) -> Option<String> {
    Some(format!("{}:{}", file_name(&profile.files[place.file?]), place.line?))
}

/// A regular expression for a name. Dots stay as they are, since they match themselves and read better.
pub fn pattern(name: &str) -> String {
    let start: String = name.chars().take(PATTERN_LENGTH).collect();
    let escaped = start.split('.').map(regex::escape).collect::<Vec<_>>().join(".");
    format!("^{escaped}{}", if start.len() == name.len() { "$" } else { "" })
}
