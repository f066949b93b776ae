//! `uftrace graph --task` and `uftrace info --task`.

use std::io::{self, Write};

use super::graph::MAX_MARGIN_WIDTH;
use super::time_or_blank;
use crate::query::calls::{Calls, Task};
use crate::render::number::Seconds;
use emberprof_model::text::printable;

/// A column to the left of the tree. They appear in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Total,
    Own,
    Tid,
}

impl Field {
    fn heading(self) -> &'static str {
        match self {
            Self::Total => "TOTAL TIME",
            Self::Own => " SELF TIME",
            Self::Tid => "   TID  ",
        }
    }

    fn cell(self, task: &Task) -> String {
        let total = task.span.map_or(0, |(first, last)| last.saturating_sub(first));
        match self {
            Self::Total => time_or_blank(total),
            Self::Own => time_or_blank(total.saturating_sub(task.paused)),
            Self::Tid => format!("[{:6}]", task.tid),
        }
    }
}

/// Each process and thread under the process that made it. A process has a longer branch, and room around it.
pub fn graph(calls: &Calls, fields: &[Field], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "========== TASK GRAPH ==========")?;
    if !fields.is_empty() {
        writeln!(out, "# {}   TASK NAME", Vec::from_iter(fields.iter().map(|field| field.heading())).join("  "))?;
    }
    let columns = |task: Option<&Task>| -> String {
        let cell = |field: &Field| task.map_or(" ".repeat(field.heading().len()), |task| field.cell(task));
        fields
            .iter()
            .map(|field| format!("  {}", cell(field)))
            .chain(fields.first().map(|_| " : ".to_owned()))
            .collect()
    };
    let tasks = calls.tasks()?;
    let mut children = vec![Vec::new(); tasks.len()];
    tasks.iter().enumerate().for_each(|(at, task)| task.parent.iter().for_each(|&parent| children[parent].push(at)));
    let is_process = |at: usize| tasks[at].tid == tasks[at].pid;
    // Each task, the margin to the left of its branch, and its position among its siblings.
    let roots = (0..tasks.len()).rev().filter(|&at| tasks[at].parent.is_none());
    let mut to_visit: Vec<_> = roots.map(|at| (at, String::new(), 0usize)).collect();
    while let Some((at, mut margin, position)) = to_visit.pop() {
        let mut branch = String::new();
        if let Some(siblings) = tasks[at].parent.map(|parent| &children[parent]) {
            let (dashes, gap) = if is_process(at) { ("----", "    ") } else { ("-", " ") };
            if is_process(at) || position.checked_sub(1).is_some_and(|before| is_process(siblings[before])) {
                writeln!(out, "{}{margin} |{gap}", columns(None))?;
            }
            branch = format!("{margin} +{dashes}");
            if margin.len() < MAX_MARGIN_WIDTH {
                margin += &format!(" {}{gap}", if position + 1 < siblings.len() { '|' } else { ' ' });
            }
        }
        writeln!(out, "{}{branch}{}", columns(Some(&tasks[at])), printable(tasks[at].name))?;
        to_visit
            .extend(children[at].iter().enumerate().rev().map(|(position, &child)| (child, margin.clone(), position)));
    }
    writeln!(out)
}

/// A line for each. The flag `F` marks a process, and `S` one that has started a program.
pub fn list(calls: &Calls, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "#         TIMESTAMP       FLAGS     TID    TASK              DATA SIZE")?;
    for task in calls.tasks()? {
        let flags = [(task.tid == task.pid, 'F'), (task.has_executed, 'S')];
        let flags: String = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect();
        let start = Seconds(calls.profile.run.clock_origin.saturating_add(task.start));
        let megabytes = task.size as f64 / f64::from(1 << 20);
        writeln!(out, " {start:13}  {flags:5}  [{:6}]  {:16}  {megabytes:9.3} MB", task.tid, printable(task.name))?;
    }
    Ok(())
}
