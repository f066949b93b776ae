//! Findings about code: what is hot, which hot loops are scalar, and whether there are samples enough to say.

use super::study::{Study, Use, is_certain, measure, pattern, quoted, ratio, weigh};
use super::{Finding, Kind};
use crate::query::label::Kind as LabelKind;
use crate::query::origin::Origin;
use crate::query::regions::{Leaves, SourceLoop, Verdict};
use crate::query::rows::Row;
use crate::query::sites::{Site, busiest_line};
use crate::query::tally::Tally;
use crate::render::loops;
use crate::render::number::{amount, counted, percentage};
use emberprof_model::{FunctionId, Language, Mode, Place, Profile};

/// A function is hot from this share of the program's own work on.
const HOT: f64 = 0.1;
const MAX_HOT: usize = 3;
/// Fewer samples than this can fall on any function.
const MIN_HOT_SAMPLES: u64 = 5;
/// Where none is, the innermost function with half of the work under it is named, or failing that this share.
const BRANCH: f64 = 0.3;
const HOT_LOOP: f64 = 0.2;
/// With fewer samples, a share of a half is uncertain by more than 14 points at 95% confidence.
const ENOUGH_SAMPLES: u64 = 50;

pub fn few_samples(study: &Study) -> Vec<Finding> {
    let Study { profile, whole, .. } = study;
    let sampled = study.samples(&[Use::Program, Use::Collector, Use::Compiler]);
    let taken = |count: u64| if profile.run.mode == Mode::Alloc { count.min(1) } else { count };
    let count = sampled.clone().fold(0, |sum: u64, sample| sum.saturating_add(taken(sample.count)));
    let weight = weigh(sampled);
    // Waits and time in the kernel are measured, and some imports have weights without counts.
    let is_measured = weight < whole / 2 || count == 0 && weight > 0;
    if count >= ENOUGH_SAMPLES || is_measured {
        return Vec::new();
    }
    let remedy = if profile.run.mode == Mode::Alloc { "" } else { ", or raise the rate with -F" };
    let samples = if count == 0 { "no samples".to_owned() } else { format!("only {}", counted(count, "sample")) };
    let text = format!("The profile has {samples}, too few to rank functions by. Record a longer run{remedy}.");
    vec![Finding::new(Kind::FewSamples, 1.0, text, &["info"]).ranked(f64::INFINITY)]
}

pub fn hot(study: &Study) -> Vec<Finding> {
    let sites = study.sites(study.samples(&[Use::Program]));
    let own_work = study.weight(&[Use::Program]);
    // What the runtime does beside the program need not delay it, so that takes nothing from a function's importance.
    let in_the_way = study.whole.saturating_sub(study.weight(&[Use::Collector, Use::Compiler]));
    let enough = few_samples(study).is_empty();
    let is_hot = |site: &&Site| {
        let is_sure = is_exact(study, site) || site.tally.count >= MIN_HOT_SAMPLES && enough;
        ratio(site.tally.weight, own_work) >= HOT && ratio(site.tally.weight, in_the_way) >= HOT / 2.0 && is_sure
    };
    let finding = |site: &Site| hot_site(study, site).ranked(ratio(site.tally.weight, in_the_way));
    let findings: Vec<_> = sites.iter().take(MAX_HOT).filter(is_hot).map(finding).collect();
    let is_spread = findings.is_empty() && !study.is_build && ratio(own_work, in_the_way) >= BRANCH;
    let importance = ratio(own_work, in_the_way) / 2.0;
    if is_spread { Vec::from_iter(spread(study, &sites).map(|it| it.ranked(importance))) } else { findings }
}

/// Whether a site's share needs no warning. One large allocation is no matter of chance.
fn is_exact(study: &Study, site: &Site) -> bool {
    study.profile.run.mode == Mode::Alloc || is_certain(site.tally)
}

fn hot_site(study: &Study, site: &Site) -> Finding {
    let weight = site.tally.weight;
    let verb = if study.profile.run.mode == Mode::Alloc { "allocates" } else { "takes" };
    let roughly = if is_exact(study, site) { "" } else { " roughly" };
    let mut text = format!("{} {verb}{roughly} {}", study.spot(site.place), study.portion(weight));
    let is_callers = site.in_callees > weight / 2;
    let is_native = site.in_machinery > weight / 2;
    if is_callers {
        let core = study.core(site, study.samples(&[Use::Program])).map(|core| study.name(core));
        text += &match (site.callee.map(|callee| study.name(callee)), core) {
            (Some(callee), Some(core)) => format!(", mostly by calling {callee} and, under that, {core}"),
            (Some(callee), None) => format!(", mostly by calling {callee}"),
            (None, Some(core)) => format!(", mostly in {core}"),
            (None, None) if is_native => ", mostly in the runtime's native code".to_owned(),
            (None, None) => ", mostly in the libraries that it calls".to_owned(),
        };
    }
    if site.place.line.is_some() && site.on_line < weight {
        text += &format!(". That line has {}", percentage(site.on_line, study.whole));
    }
    let pattern = study.pattern(site.function);
    let mut evidence = vec!["report"];
    evidence.extend(if is_callers { &["--tree"][..] } else { &["--by", "line"] });
    evidence.extend((study.attribution.is_managed && !is_native).then_some("--no-native"));
    evidence.extend(["--focus", &pattern]);
    Finding::new(Kind::Hot, study.share(weight), text + ".", &evidence).at(study.profile, site.place)
}

/// What can be said where no function is hot.
fn spread(study: &Study, sites: &[Site]) -> Option<Finding> {
    let Study { profile, attribution, .. } = study;
    let samples = || study.samples(&[Use::Program]);
    let top = sites.first().filter(|_| is_certain(samples().map(Tally::from).sum()))?;
    let counts = |function: FunctionId| {
        let is_named = !profile.functions[function].name.starts_with("<anonymous");
        is_named && !attribution.is_machinery(function) && attribution.origins[function] != Origin::Standard
    };
    let (function, weight) =
        [0.5, BRANCH].iter().find_map(|&share| attribution.narrowest(profile, samples(), share, counts))?;
    let place = busiest_line(profile, samples(), function);
    let text = format!(
        "{} and all that it calls take {}. No one function stands out: the hottest is {}, with {}.",
        study.spot(place),
        study.portion(weight),
        study.spot(top.place),
        percentage(top.tally.weight, study.whole),
    );
    let pattern = study.pattern(function);
    let mut evidence = vec!["report", "--tree", "--focus", &pattern];
    evidence.extend(attribution.is_managed.then_some("--no-native"));
    Some(Finding::new(Kind::Hot, study.share(weight), text, &evidence).at(profile, place))
}

/// The hot functions of a trace, whose times are exact, or of a profile without stacks.
pub fn hot_rows(profile: &Profile, rows: &[Row]) -> Vec<Finding> {
    let whole = profile.total();
    let finding = |row: &Row| {
        let (weight, name) = (row.own.weight, &row.label.name);
        let is_traced = profile.run.mode == Mode::Trace;
        let calls = if is_traced { format!(", in {}", counted(row.own.count, "call")) } else { String::new() };
        let (share, amount) = (percentage(weight, whole), amount(weight, profile.run.unit));
        let text = format!("{} itself takes {share} of {} ({amount}){calls}.", quoted(name), measure(profile));
        let pattern = pattern(name);
        let evidence = if is_traced { &["report", "--callers", "--focus", &pattern][..] } else { &["report"] };
        let finding = Finding::new(Kind::Hot, ratio(weight, whole), text, evidence);
        Finding { function: row.label.function, file: row.label.file.clone(), ..finding }
    };
    let is_hot = |row: &&Row| row.label.kind == LabelKind::Code && ratio(row.own.weight, whole) >= HOT;
    rows.iter().take(MAX_HOT).filter(is_hot).map(finding).collect()
}

pub fn scalar_loops(study: &Study) -> Vec<Finding> {
    let Study { profile, attribution, .. } = study;
    if !matches!(profile.run.mode, Mode::Cpu | Mode::Wall) {
        return Vec::new();
    }
    let leaves = Leaves::of_samples(profile, study.samples(&[Use::Program]));
    let mut functions = leaves.functions(profile);
    functions.retain(|region| {
        // Of compilers that never vectorise, it is no news.
        let function = &profile.functions[region.function];
        let is_first_tier = profile.objects[region.object].tier.as_ref().is_some_and(|tier| tier.starts_with("C1"));
        let may_vectorise = matches!(
            function.language,
            Language::C | Language::Cpp | Language::Rust | Language::Java | Language::Unknown
        );
        study.share(region.weight) >= HOT_LOOP
            && may_vectorise
            && !is_first_tier
            && !attribution.is_machinery(region.function)
    });
    let finding = |found: SourceLoop, host| {
        let place = found.place(attribution.origins.as_raw_slice()).unwrap_or(Place::in_function(host));
        let is_news = !matches!(found.verdict, Verdict::Vectorised(_))
            && found.works_on_arrays
            && attribution.origins[place.function] != Origin::Standard;
        let share = study.share(found.weight);
        let (spot, portion, verdict) = (study.spot(place), study.portion(found.weight), loops::verdict(found.verdict));
        let text = format!("A loop over an array in {spot} takes {portion}, and is {verdict}.");
        let evidence = ["annotate", "--function", &profile.functions[place.function].name];
        let finding = Finding::new(Kind::ScalarLoop, share, text, &evidence).at(profile, place);
        (is_news && share >= HOT_LOOP).then(|| finding.ranked(share * 0.8))
    };
    let loops = functions.iter().flat_map(|it| leaves.loops(profile, it).into_iter().map(|found| (found, it.function)));
    loops.filter_map(|(found, host)| finding(found, host)).collect()
}
