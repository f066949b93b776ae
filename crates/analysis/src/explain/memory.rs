//! Findings about live memory: what keeps growing, and what has levelled off.

use rustc_hash::FxHashMap;

use super::study::{Study, ratio, weigh};
use super::{Finding, Kind};
use crate::query::heap;
use crate::query::timeline::has_times;
use crate::render::number::{bytes, duration, percentage};
use emberprof_model::{FunctionId, Mode, Profile, Sample};

/// A function's live memory is looked at after each of so many equal steps, from its first allocation on.
const STEPS: usize = 8;
/// Growth over less of the run than this is only a phase of it.
const MIN_STRETCH: f64 = 0.1;
/// Less is not worth a sentence: in bytes, in sampled allocations, and as a share of all that is live.
const MIN_BYTES: u64 = 1_000_000;
const MIN_SAMPLES: usize = 16;
const MIN_SHARE: f64 = 0.02;
const LARGE_SHARE: f64 = 0.2;
const MAX_FINDINGS: usize = 3;

enum Trend {
    Growing,
    /// Since this step.
    Level(usize),
}

/// At a steady rate from the start, half of the last level comes in the second half, and a quarter in the last quarter.
fn trend(levels: &[u64; STEPS + 1]) -> Option<Trend> {
    let last = levels[STEPS];
    let gain_since = |step: usize| last.saturating_sub(levels[step]);
    let (late_gain, second_half) = (gain_since(STEPS / 2), &levels[STEPS / 2..]);
    let rises = second_half.windows(2).filter(|pair| pair[1].saturating_sub(pair[0]) > late_gain / 16).count();
    if late_gain >= last / 4 && gain_since(STEPS * 3 / 4) >= late_gain / 10 * 3 && rises + 1 >= STEPS / 2 {
        return Some(Trend::Growing);
    }
    let since = levels.iter().rposition(|level| level.abs_diff(last) > last / 8).map_or(0, |step| step + 1);
    (since <= STEPS * 5 / 8).then_some(Trend::Level(since))
}

/// The end of the run, before a program that frees everything as it exits has begun to.
fn before_exit(profile: &Profile) -> u64 {
    let last = heap::last_allocation(&profile.samples);
    let mut levels = heap::levels(profile, &profile.samples);
    levels.retain(|level| (last - last / 4..=last).contains(&level.time));
    let full = heap::peak(&levels).bytes / 10 * 9;
    levels.iter().rfind(|level| level.bytes >= full).map_or(last, |level| level.time)
}

pub fn growth(study: &Study) -> Vec<Finding> {
    let Study { profile, attribution, .. } = study;
    if profile.run.mode != Mode::Alloc || !has_times(profile) {
        return Vec::new();
    }
    let end = before_exit(profile);
    let live: Vec<&Sample> = profile.samples.iter().filter(|sample| heap::is_live_at(profile, sample, end)).collect();
    let all_live = weigh(live.iter().copied());
    let mut by_function: FxHashMap<Option<FunctionId>, Vec<&Sample>> = FxHashMap::default();
    for sample in &profile.samples {
        by_function.entry(attribution.function(profile, sample.stack)).or_default().push(sample);
    }

    let mut sites = study.sites(live);
    sites.retain(|site| site.tally.weight >= MIN_BYTES && ratio(site.tally.weight, all_live) >= MIN_SHARE);
    let findings = sites.iter().filter_map(|site| {
        let samples = || by_function[&Some(site.function)].iter().copied();
        let length = end - samples().map(|sample| sample.time).min()?;
        let moment = |step: usize| end - length / STEPS as u64 * (STEPS - step) as u64;
        let is_live = |sample: &Sample, step| heap::is_live_at(profile, sample, moment(step));
        let is_lasting = ratio(length, end) >= MIN_STRETCH;
        let levels: [u64; STEPS + 1] = std::array::from_fn(|step| weigh(samples().filter(|it| is_live(it, step))));
        let (held, spot) = (levels[STEPS], study.spot(site.place));
        let share = ratio(held, all_live);
        let amount = format!("{} of the live memory ({})", percentage(held, all_live), bytes(held));
        let pattern = study.pattern(site.function);
        let evidence = ["report", "--timeline", "--focus", &pattern];
        let finding = match trend(&levels).filter(|_| is_lasting)? {
            Trend::Growing if samples().filter(|it| is_live(it, STEPS)).count() >= MIN_SAMPLES => {
                let rate = (held - levels[STEPS / 2]) as f64 / (length as f64 / 2e9);
                let kept = weigh(samples().filter(|sample| sample.freed.is_none()));
                let end = if kept > held / 2 {
                    format!("{} was never freed", bytes(kept))
                } else {
                    "Most was freed at the end".to_owned()
                };
                let text = format!(
                    "What {spot} allocates grows steadily, by {} a second, to {amount}. {end}.",
                    bytes(rate as u64)
                );
                // However small, it has no bound that the run has shown.
                Finding::new(Kind::Growth, share, text, &evidence).ranked(if kept > held / 2 {
                    1.0 + share
                } else {
                    share
                })
            }
            Trend::Level(since) if share >= LARGE_SHARE => {
                let text =
                    format!("What {spot} allocates is {amount}, and has been level since {}.", duration(moment(since)));
                Finding::new(Kind::Plateau, share, text, &evidence).ranked(share / 2.0)
            }
            _ => return None,
        };
        Some(finding.at(profile, site.place))
    });
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by(|a, b| b.importance.total_cmp(&a.importance));
    findings.truncate(MAX_FINDINGS);
    findings
}
