//! Findings about runs of many commands: which took the most, and which set the length.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::study::{Study, Use, ratio, weigh};
use super::{Finding, Kind};
use crate::query::group::{command_line, program_name};
use crate::query::processes::process_tree;
use crate::query::sites::heaviest;
use crate::render::names::shorten_command;
use crate::render::number::{counted, duration, percentage};
use emberprof_model::{ProcessId, Profile, Sample};

const COMMAND_WIDTH: usize = 40;
/// How many links of the chain are named, and from what share of the run on.
const MAX_LINKS: usize = 3;
const MIN_LINK: f64 = 0.05;

fn command(profile: &Profile, id: ProcessId) -> String {
    format!("`{}`", shorten_command(&command_line(&profile.processes[id]), COMMAND_WIDTH))
}

pub fn processes(study: &Study) -> Vec<Finding> {
    if study.is_build { [busiest(study), chain(study.profile)].into_iter().flatten().collect() } else { Vec::new() }
}

fn busiest(study: &Study) -> Option<Finding> {
    let profile = study.profile;
    let working = || study.samples(&[Use::Program, Use::Collector, Use::Compiler, Use::Unplaced]);
    let process = |sample: &Sample| profile.threads[sample.thread].process_id;
    let (id, weight) = heaviest(working().filter_map(|sample| Some((process(sample)?, sample.weight))))?;
    let mut text = format!("The busiest command, {}, takes {}", command(profile, id), study.portion(weight));

    let program = |sample: &Sample| program_name(profile, &profile.threads[sample.thread]);
    let (name, all) = heaviest(working().map(|sample| (program(sample), sample.weight)))?;
    let runs: FxHashSet<_> = working().filter(|it| program(it) == name).map(process).collect();
    if runs.len() > 1 && all / 10 * 9 > weight {
        let runs = counted(runs.len() as u64, "run");
        text += &format!(". The {runs} of `{name}` take {} together", percentage(all, study.whole));
    }
    let finding = Finding::new(Kind::Process, study.share(weight), text + ".", &["report", "--by", "process"]);
    // In a build, which command is a better question than which function.
    Some(finding.ranked(1.0 + ratio(weight, weigh(working()))))
}

fn chain(profile: &Profile) -> Option<Finding> {
    let lines = process_tree(profile);
    let root = lines.iter().find(|line| line.critical.is_some())?;
    let length = root.end - root.start;
    let mut links: Vec<_> = lines.iter().filter_map(|line| Some((line.critical?, line.id))).collect();
    let count = links.len();
    links.sort_by_key(|&(time, _)| Reverse(time));
    let &(longest, id) = links.first().filter(|_| count > 1)?;
    let mut text = format!(
        "A chain of {count} processes set the run's length. The longest part of it, {} ({}), is {}",
        percentage(longest, length),
        duration(longest),
        command(profile, id)
    );
    let others = links[1..].iter().take(MAX_LINKS - 1).filter(|&&(time, _)| ratio(time, length) >= MIN_LINK);
    let others: Vec<_> = others.map(|&(time, id)| format!("{} ({})", command(profile, id), duration(time))).collect();
    if !others.is_empty() {
        text += &format!(", ahead of {}", others.join(" and "));
    }
    let share = ratio(longest, length);
    Some(Finding::new(Kind::Chain, share, text + ".", &["report", "--processes"]).ranked(1.0 + share))
}
