//! The tree of `report --processes`.

use std::io::{self, Write};

use super::number::{amount, duration, grouped, percentage};
use super::report::{branches, levels};
use super::style::{FAINT, HOT, TextStyle};
use super::table::{self, Column, Name};
use crate::query::group::command_line;
use crate::query::processes::ProcessLine;
use emberprof_model::Profile;

/// `omitted` is how many more programs ran.
pub fn write(
    profile: &Profile,
    lines: &[ProcessLine],
    omitted: usize,
    style: &TextStyle,
    out: &mut dyn Write,
) -> io::Result<()> {
    let figures = |heading, of: &dyn Fn(&ProcessLine) -> Option<String>| {
        Column::figures(heading, lines.iter().map(|line| of(line).unwrap_or_default()))
    };
    let process = |line: &ProcessLine| &profile.processes[line.id];
    let whole = profile.total();
    let columns = vec![
        figures("Start", &|line| Some(format!("{:.3} s", line.start as f64 / 1e9))).expendable(2),
        figures("Length", &|line| Some(duration(line.end - line.start))),
        Column::coloured("Chain", lines.iter().map(|line| (line.critical.map(duration).unwrap_or_default(), HOT))),
        figures("CPU", &|line| line.cpu_time.map(duration)).expendable(1),
        figures("Total", &|line| Some(amount(line.total, profile.run.unit))).expendable(5),
        figures("%", &|line| Some(percentage(line.total, whole))).expendable(3),
        figures("Exit", &|line| process(line).exit_status.filter(|&status| status != 0).map(|it| it.to_string())),
        figures("PID", &|line| Some(process(line).pid.to_string())).expendable(4),
    ];
    let commands: Vec<String> = lines.iter().map(|line| command_line(process(line))).collect();
    let depths: Vec<usize> = lines.iter().map(|line| line.depth).collect();
    let names: Vec<Name<'_>> = (commands.iter().zip(branches(&depths, false, levels(style))))
        .map(|(name, before)| Name { before, name, is_command: true, ..Name::default() })
        .collect();
    table::write(columns, "Process and its children", &names, style, out)?;
    if omitted > 0 {
        writeln!(out, "{}", style.paint(FAINT, format!("… and {} more", grouped(omitted as u64))))?;
    }
    writeln!(out, "{}", style.paint(FAINT, "Chain: its part in the chain of processes that set the run's length."))
}
