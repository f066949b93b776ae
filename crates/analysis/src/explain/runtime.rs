//! Findings about what runs on the program's behalf: the collector, the JIT compiler and the kernel.

use super::study::{Study, Use, is_certain, pattern, ratio, weigh};
use super::{Finding, Kind};
use crate::query::nest::stacks_holding;
use crate::query::timeline::has_times;
use crate::render::number::percentage;
use emberprof_model::{Activity, CodeObject, Mode, ObjectKind, Profile, Sample, Unit};
use emberprof_symbols::kernel::KERNEL;

const ON_CPU: [Use; 4] = [Use::Program, Use::Collector, Use::Compiler, Use::Unplaced];
const MUCH_COLLECTION: f64 = 0.1;
/// The starts of the names of the functions that a runtime calls when an allocation takes more than a few instructions.
const ALLOCATORS: [&str; 5] =
    ["runtime.mallocgc", "MemAllocator::", "OptoRuntime::new_", "Runtime1::new_", "InterpreterRuntime::_new"];
/// A JIT has not warmed up while it takes this share of the last third of a run, or half as much with most of the
/// program in its first tiers.
const STILL_COMPILING: f64 = 0.1;
const MUCH_KERNEL: f64 = 0.2;
/// The kernel starts and ends every process, which says nothing of a program that takes less than this.
const MIN_KERNEL_TIME: u64 = 20_000_000;

pub fn collection(study: &Study) -> Vec<Finding> {
    let profile = study.profile;
    let collects = |sample: &&Sample| matches!(sample.activity, Activity::Gc | Activity::GcThread);
    let weight = weigh(study.samples(&ON_CPU).filter(collects));
    let share = study.share(weight);
    if share < MUCH_COLLECTION {
        return Vec::new();
    }
    let allocates = stacks_holding(profile, |it| ALLOCATORS.iter().any(|start| it.name.starts_with(start)));
    let asking = study.samples(&[Use::Program]).filter(|it| it.activity == Activity::Gc || allocates[it.stack]);
    let all = weigh(asking.clone());
    let site = study.sites(asking).into_iter().next().filter(|site| is_certain(site.tally));
    let who = match &site {
        Some(site) => format!(
            "Of the time that threads spent asking for memory and collecting it, {} was in {}",
            percentage(site.tally.weight, all),
            study.spot(site.place)
        ),
        None => "Too few samples are in allocations to say who makes them".to_owned(),
    };
    let text = format!("Garbage collection takes {}. {who}.", study.portion(weight));
    let mut evidence = vec!["report", "--state", "gc"];
    evidence.extend((study.attribution.is_managed && site.is_some()).then_some("--no-native"));
    vec![site.iter().fold(Finding::new(Kind::Gc, share, text, &evidence), |it, site| it.at(profile, site.place))]
}

/// Whether code of a runtime that has an optimising compiler has been through it.
fn is_optimised(object: &CodeObject) -> Option<bool> {
    let tier = object.tier.as_deref()?;
    let is = |starts: &[&str]| starts.iter().any(|start| tier.starts_with(start));
    let is_first = is(&["interpreter", "C1", "Ignition", "Sparkplug"]);
    (is_first || tier.contains("level 4") || is(&["Maglev", "TurboFan"])).then_some(!is_first)
}

pub fn warm_up(study: &Study) -> Vec<Finding> {
    let profile = study.profile;
    let compiling = study.weight(&[Use::Compiler]);
    let share = study.share(compiling);
    if share < STILL_COMPILING / 2.0 {
        return Vec::new();
    }
    let last = study.samples(&[Use::Program]).map(|sample| sample.time).max().unwrap_or(0);
    let late = |uses: &'static [Use]| study.samples(uses).filter(move |sample| sample.time >= last - last / 3);
    let late_share = ratio(weigh(late(&[Use::Compiler])), weigh(late(&ON_CPU)));

    let mut optimised: Vec<Option<bool>> = vec![None];
    for (_, caller, frame) in profile.stacks.iter() {
        optimised.push(is_optimised(&profile.objects[profile.frames[frame].object]).or(optimised[caller.index()]));
    }
    let in_tier =
        |wanted| weigh(late(&[Use::Program]).filter(|sample| optimised[sample.stack.index()] == Some(wanted)));
    let (first, top) = (in_tier(false), in_tier(true));
    if late_share < if first > top { STILL_COMPILING / 2.0 } else { STILL_COMPILING } {
        return Vec::new();
    }
    let mut text = format!("The JIT has not warmed up: its threads take {}", study.portion(compiling));
    if has_times(profile) {
        text += &format!(", and still {:.1}% in the last third of the run", late_share * 100.0);
    }
    if first > 0 {
        let part = percentage(first, first.saturating_add(top));
        text += &format!(", when {part} of the program's time was in code that was not yet optimised");
    }
    let evidence =
        if has_times(profile) { &["report", "--timeline", "--no-native"][..] } else { &["report", "--no-native"] };
    vec![Finding::new(Kind::WarmUp, share, text + ".", evidence).ranked(share / 2.0)]
}

fn is_in_kernel(profile: &Profile, sample: &Sample) -> bool {
    let leaf = profile.stacks.leaf(sample.stack);
    leaf.is_some_and(|frame| profile.objects[profile.frames[frame].object].kind == ObjectKind::Kernel)
}

pub fn kernel(study: &Study) -> Vec<Finding> {
    let profile = study.profile;
    let in_kernel = |uses: &'static [Use]| study.samples(uses).filter(|sample| is_in_kernel(profile, sample));
    let weight = weigh(in_kernel(&ON_CPU));
    let share = study.share(weight);
    let is_brief = profile.run.unit == Unit::Nanoseconds && weight < MIN_KERNEL_TIME;
    if share < MUCH_KERNEL || is_brief || profile.run.mode == Mode::Alloc {
        return Vec::new();
    }
    let text = format!("The kernel takes {}", study.portion(weight));
    let site = study.sites(in_kernel(&[Use::Program])).into_iter().next();
    vec![match site.filter(|site| is_certain(site.tally)) {
        Some(site) => {
            let (part, spot) = (percentage(site.tally.weight, weight), study.spot(site.place));
            let text = format!("{text}. {spot} asked for {part} of that{}.", study.callee(&site));
            let evidence = ["report", "--tree", "--focus", &study.pattern(site.function)];
            Finding::new(Kind::Kernel, share, text, &evidence).at(profile, site.place)
        }
        None if in_kernel(&[Use::Program]).next().is_some() => {
            Finding::new(Kind::Kernel, share, text + ".", &["report", "--by", "library"])
        }
        None => {
            let text = format!("{text}. `record --kernel` would show which calls, where it is allowed.");
            let by = if study.is_build { "command" } else { "thread" };
            Finding::new(Kind::Kernel, share, text, &["report", "--by", by, "--focus", &pattern(KERNEL)])
        }
    }]
}
