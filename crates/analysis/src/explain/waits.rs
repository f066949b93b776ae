//! Findings about time off the processor: locks, other waits, and waiting for a processor.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::study::{Study, Use, quoted, ratio, weigh};
use super::{Finding, Kind};
use crate::query::holders::Holders;
use crate::query::idle::IDLE_WAITS;
use crate::query::sites::{Attribution, heaviest};
use crate::render::number::percentage;
use emberprof_model::{Profile, Sample, label_key, wait_kind};

const CONTENDED: f64 = 0.05;
const MAX_LOCKS: usize = 3;
/// A lock names both what waits and what to change, so it goes before the waits and the work that it is larger than.
const LOCK_IMPORTANCE: f64 = 3.0;
const LONG_WAIT: f64 = 0.1;
const MAX_WAITS: usize = 3;
/// The share of the time in which threads could run, and that of all time, from which queueing is reported.
const QUEUED_OF_RUNNABLE: f64 = 0.2;
const QUEUED_OF_ALL: f64 = 0.1;

fn label<'a>(profile: &'a Profile, sample: &Sample, key: &str) -> Option<&'a str> {
    profile.labels.value(sample.labels, key)
}

pub fn locks(study: &Study) -> Vec<Finding> {
    let profile = study.profile;
    let mut waits = BTreeMap::<&str, Vec<&Sample>>::new();
    for sample in study.samples(&[Use::Blocked]) {
        if let Some(lock) = label(profile, sample, label_key::LOCK) {
            waits.entry(lock).or_default().push(sample);
        }
    }
    let mut locks: Vec<_> =
        waits.into_iter().map(|(lock, waits)| (weigh(waits.iter().copied()), lock, waits)).collect();
    locks.retain(|&(weight, ..)| study.share(weight) >= CONTENDED);
    locks.sort_by_key(|&(weight, ..)| Reverse(weight));
    locks.truncate(MAX_LOCKS);
    if locks.is_empty() {
        return Vec::new();
    }
    let mut held = profile.clone();
    held.samples = locks.iter().flat_map(|(.., waits)| waits).map(|&&wait| wait).collect();
    Holders::of(profile).charge(&mut held);
    let attribution = Attribution::of(&held);

    let finding = |(weight, lock, waits): (u64, &str, Vec<&Sample>)| {
        let waiter = study.sites(waits).into_iter().next();
        let mut text = format!("Waiting for the lock {} takes {}", quoted(lock), study.portion(weight));
        text.extend(waiter.as_ref().map(|site| format!(", above all in {}", study.spot(site.place))));
        let its = held.samples.iter().filter(|sample| label(&held, sample, label_key::LOCK) == Some(lock));
        // The stand-ins for owners that were not seen are functions that only `held` has.
        let holder = attribution.sites(&held, its).into_iter().find(|site| site.function < profile.functions.len());
        let holder = holder.filter(|site| ratio(site.tally.weight, weight) >= LONG_WAIT);
        let selection = format!("{}={lock}", label_key::LOCK);
        let share = study.share(weight);
        let finding = match &holder {
            Some(site) => {
                let (part, spot) = (percentage(site.tally.weight, weight), study.spot(site.place));
                text += &format!(". For {part} of that, it was held by {spot}{}.", study.callee(site));
                Finding::new(Kind::Lock, share, text, &["report", "--holders", "--callers", "--label", &selection])
                    .at(profile, site.place)
            }
            None => {
                text += ". What its holder was doing was not seen.";
                let finding = Finding::new(Kind::Lock, share, text, &["report", "--callers", "--label", &selection]);
                // A finding of this kind has the holder for its function.
                Finding { function: None, ..waiter.iter().fold(finding, |it, site| it.at(profile, site.place)) }
            }
        };
        finding.ranked(share * LOCK_IMPORTANCE)
    };
    locks.into_iter().map(finding).collect()
}

pub fn waits(study: &Study) -> Vec<Finding> {
    let Study { profile, attribution, .. } = study;
    let waits = || study.samples(&[Use::Blocked]).filter(|sample| label(profile, sample, label_key::LOCK).is_none());
    let is_alone =
        study.samples(&[Use::Program, Use::Blocked]).map(|it| it.thread).collect::<FxHashSet<_>>().len() == 1;
    let mut sites = study.sites(waits());
    sites.retain(|site| study.share(site.tally.weight) >= LONG_WAIT);
    let findings = sites.iter().take(MAX_WAITS).map(|site| {
        let weight = site.tally.weight;
        let its = waits().filter(|sample| attribution.function(profile, sample.stack) == Some(site.function));
        let cause = |sample: &Sample| {
            let object = label(profile, sample, label_key::PEER).or(label(profile, sample, label_key::PATH));
            Some(((label(profile, sample, label_key::WAIT)?, object), sample.weight))
        };
        let causes: Vec<_> = its.filter_map(cause).collect();
        let kind = heaviest(causes.iter().map(|&((kind, _), weight)| (kind, weight))).filter(|it| it.1 > weight / 2);
        let object = heaviest(causes).filter(|it| it.1 > weight / 2).and_then(|((_, object), _)| object);
        let object = object.map(|object| format!(" {}", quoted(object))).unwrap_or_default();
        let cause = kind.map(|(kind, _)| format!(" ({kind}{object})")).unwrap_or_default();
        let text =
            format!("{} waits for {}{}{cause}.", study.spot(site.place), study.portion(weight), study.callee(site));
        let evidence = ["report", "--tree", "--state", "blocked", "--focus", &study.pattern(site.function)];
        // Among several threads, one that sleeps or waits to be told of work need hold nothing up.
        let is_willing = !is_alone && kind.is_some_and(|(kind, _)| IDLE_WAITS.contains(&kind));
        let share = study.share(weight);
        Finding::new(Kind::Wait, share, text, &evidence).at(profile, site.place).ranked(if is_willing {
            share / 4.0
        } else {
            share
        })
    });
    findings.collect()
}

pub fn queued(study: &Study) -> Vec<Finding> {
    let profile = study.profile;
    let runnable = study.whole.saturating_sub(study.weight(&[Use::Blocked]));
    let finding = |(kind, what, evidence): (Kind, &str, &[&str])| {
        let is_throttled = |sample: &Sample| label(profile, sample, label_key::WAIT) == Some(wait_kind::CPU_QUOTA);
        let samples = study.samples(&[Use::Queued]).filter(|&sample| is_throttled(sample) == (kind == Kind::Throttled));
        let weight = weigh(samples.clone());
        let share = study.share(weight);
        if share < QUEUED_OF_ALL || ratio(weight, runnable) < QUEUED_OF_RUNNABLE {
            return None;
        }
        let site = study.sites(samples).into_iter().next().filter(|site| site.tally.weight > weight / 2);
        let mostly = site.as_ref().map(|site| format!(", mostly in {}", study.spot(site.place))).unwrap_or_default();
        let text = format!("For {}, threads were ready to run but {what}{mostly}.", study.portion(weight));
        Some(site.iter().fold(Finding::new(kind, share, text, evidence), |it, site| it.at(profile, site.place)))
    };
    let kinds: [(Kind, &str, &[&str]); 2] = [
        (Kind::Queued, "had no processor", &["report", "--by", "state"]),
        (Kind::Throttled, "had used up their cgroup's CPU quota", &["report", "--state", "queued", "--by", "wait"]),
    ];
    kinds.into_iter().filter_map(finding).collect()
}
