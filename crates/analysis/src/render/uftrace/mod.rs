//! A trace in the layouts of uftrace's commands, which people know and scripts parse.

pub mod dump;
pub mod graph;
pub mod html;
mod indentation;
pub mod info;
pub mod report;
pub mod script;
pub mod tasks;

pub(super) use indentation::Indentation;

use crate::query::calls::{Calls, Event, Names, PREEMPTED};
use crate::render::replay::Time;
use emberprof_model::{Profile, ThreadId};

/// The chosen threads of each program, in the order in which the programs first ran.
fn programs<'a>(calls: &Calls<'a>) -> Vec<(&'a str, Vec<ThreadId>)> {
    let (mut programs, mut positions) = (Vec::<(&str, Vec<ThreadId>)>::new(), rustc_hash::FxHashMap::default());
    for &thread in &calls.threads {
        let name = calls.profile.threads[thread].process.as_str();
        let position = *positions.entry(name).or_insert(programs.len());
        match programs.get_mut(position) {
            Some((_, threads)) => threads.push(thread),
            None => programs.push((name, vec![thread])),
        }
    }
    programs
}

/// What one end of a pause is called.
pub(super) fn switch_name(event: &Event, names: &Names) -> &'static str {
    match event.step.opens() {
        true if names.of(event.frame).ends_with(PREEMPTED) => "linux:sched-out (pre-empted)",
        true => "linux:sched-out",
        false => "linux:sched-in",
    }
}

/// The traced command on one line.
pub fn command_line(profile: &Profile) -> String {
    emberprof_model::text::printable(&profile.run.command.join(" ")).into_owned()
}

/// A time in ten columns, which are blank for no time at all.
fn time_or_blank(time: u64) -> String {
    if time == 0 { " ".repeat(10) } else { Time(time).to_string() }
}
