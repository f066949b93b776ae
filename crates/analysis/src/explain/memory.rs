//! Findings about live memory: what keeps growing, and what has levelled off.

use rustc_hash::FxHashMap;

use super::study::{Study, ratio, weigh};
use super::{Finding, Kind};
use crate::query::heap;
use crate::query::timeline::has_times;
use crate::render::number::{bytes, duration, percentage};
use emberprof_model::{FunctionId, Mode, Sample};

/// Live memory is looked at after each of so many equal steps, which end a little before the last allocation, since many
/// programs free everything as they exit.
const STEPS: usize = 8;
const END: f64 = 0.95;
/// Less is not worth a sentence: in bytes, in sampled allocations, and as a share of all that is live.
const MIN_BYTES: u64 = 1_000_000;
const MIN_SAMPLES: usize = 16;
const MIN_SHARE: f64 = 0.02;
const LARGE_SHARE: f64 = 0.2;
const MAX_FINDINGS: usize = 3;

#[derive(PartialEq)]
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

pub fn growth(study: &Study) -> Vec<Finding> {
    let Study { profile, attribution, .. } = study;
    if profile.run.mode != Mode::Alloc || !has_times(profile) {
        return Vec::new();
    }
    let start = profile.samples.iter().map(|sample| sample.time).min().unwrap_or(0);
    let length = ((heap::last_allocation(&profile.samples) - start) as f64 * END) as u64;
    let moment = |step: usize| start + length / STEPS as u64 * step as u64;
    let is_live = |sample: &Sample, step| heap::is_live_at(profile, sample, moment(step));
    let live: Vec<&Sample> = profile.samples.iter().filter(|sample| is_live(sample, STEPS)).collect();
    let all_live = weigh(live.iter().copied());
    let mut by_function: FxHashMap<Option<FunctionId>, Vec<&Sample>> = FxHashMap::default();
    for sample in &profile.samples {
        by_function.entry(attribution.function(profile, sample.stack)).or_default().push(sample);
    }

    let mut sites = study.sites(live);
    sites.retain(|site| site.tally.weight >= MIN_BYTES && ratio(site.tally.weight, all_live) >= MIN_SHARE);
    let findings = sites.iter().filter_map(|site| {
        let samples = || by_function[&Some(site.function)].iter().copied();
        let levels: [u64; STEPS + 1] = std::array::from_fn(|step| weigh(samples().filter(|it| is_live(it, step))));
        let (held, spot) = (levels[STEPS], study.spot(site.place));
        let share = ratio(held, all_live);
        let amount = format!("{} of the live memory ({})", percentage(held, all_live), bytes(held));
        let pattern = study.pattern(site.function);
        let evidence = ["report", "--timeline", "--focus", &pattern];
        let finding = match trend(&levels)? {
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
