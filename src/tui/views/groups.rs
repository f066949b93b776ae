//! The samples divided by thread, by process, or by the values of a label's key.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{headings, weight_figures};
use crate::tui::analysis::{Analysis, select, selection_of};
use crate::tui::list::{Row, Table, id_of};
use crate::tui::query::{Filter, Group, Query};
use emberprof_analysis::query::group::{command_line, label_keys, label_value};
use emberprof_analysis::query::label::thread_name;
use emberprof_analysis::query::tally::{Tally, percent};
use emberprof_model::{Mode, Profile, Sample};

#[derive(Clone, Copy)]
enum Grouping<'a> {
    Thread,
    Process,
    Label(&'a str),
}

impl Grouping<'_> {
    fn has(self, group: &Group) -> bool {
        match (self, group) {
            (Self::Label(own), Group::Label { key, .. }) => own == key,
            _ => matches!((self, group), (Self::Thread, Group::Thread(_)) | (Self::Process, Group::Process(_))),
        }
    }

    /// The group of a sample, and its name.
    fn of(self, profile: &Profile, sample: &Sample) -> (Group, String) {
        let thread = &profile.threads[sample.thread];
        match self {
            Self::Thread => (Group::Thread(thread.tid), thread_name(profile, sample.thread)),
            Self::Process => {
                let command =
                    thread.process_id.map_or_else(|| thread.process.clone(), |id| command_line(&profile.processes[id]));
                (Group::Process(thread.pid), format!("{command} ({})", thread.pid))
            }
            Self::Label(key) => {
                let value = label_value(profile, sample, key);
                let group = Group::Label { key: key.to_owned(), value: value.unwrap_or_default().to_owned() };
                (group, value.map_or_else(|| format!("[no {key}]"), str::to_owned))
            }
        }
    }
}

/// The groups beside a chosen one still show, so that another can be chosen.
pub fn table(analysis: &Analysis, query: &Query) -> Table {
    let labels = label_keys(&analysis.whole).into_iter().map(Grouping::Label);
    let groupings: Vec<_> = [Grouping::Thread, Grouping::Process].into_iter().chain(labels).collect();
    let grouping = groupings[query.grouping % groupings.len()];
    let mut scope = query.scope.clone();
    scope.filters.retain(|filter| !matches!(filter, Filter::Group(group) if grouping.has(group)));
    let wider = (scope != query.scope).then(|| select(&analysis.whole, &selection_of(&scope, &analysis.whole)).ok());
    let profile = &*wider.flatten().unwrap_or_else(|| analysis.selected.clone());

    let mut alike = FxHashMap::<_, (&Sample, Tally)>::default();
    for sample in &profile.samples {
        alike.entry((sample.thread, sample.activity, sample.labels)).or_insert((sample, Tally::default())).1 +=
            sample.into();
    }
    let mut sums = BTreeMap::<_, Tally>::new();
    for (sample, tally) in alike.into_values() {
        *sums.entry(grouping.of(profile, sample)).or_default() += tally;
    }
    let mut sums = Vec::from_iter(sums);
    // A thread that only waits has as much real time as a busy one.
    let is_of_threads = !matches!(grouping, Grouping::Label(_));
    sums.sort_by_key(|(_, tally)| Reverse((is_of_threads.then(|| tally.weight - tally.blocked), tally.weight)));

    let total = profile.total();
    let is_wall = profile.run.mode == Mode::Wall;
    let row = |((group, name), tally): ((Group, String), Tally)| {
        let mut figures = weight_figures(analysis, tally.weight, total).to_vec();
        let [blocked, _] = weight_figures(analysis, tally.blocked, total);
        figures.extend(is_wall.then_some(blocked));
        let filter = Filter::Group(group);
        Row {
            figures,
            id: id_of(&name),
            text: name,
            detail: if query.scope.filters.contains(&filter) { "chosen" } else { "" }.to_owned(),
            heat: percent(tally.weight - tally.blocked, total),
            filter: Some(filter),
            ..Row::default()
        }
    };
    let mut titles = vec!["Total", "%"];
    titles.extend(is_wall.then_some("Blocked"));
    titles.push(match grouping {
        Grouping::Thread => "Thread",
        Grouping::Process => "Process",
        Grouping::Label(key) => key,
    });
    Table {
        headings: headings(&titles),
        rows: sums.into_iter().map(row).collect(),
        remark: "Enter keeps only this row's samples; o groups by process or by a label.".to_owned(),
        filters: true,
        ..Table::default()
    }
}
