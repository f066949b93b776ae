//! The table of `report --timeline`.

use std::io::{self, Write};

use super::number::{amount, bytes, percentage};
use super::style::{GOOD, TextStyle};
use super::table::{self, Column, Name};
use crate::query::timeline::Slice;
use emberprof_model::{Mode, Profile};

/// The columns that the longest bar takes.
const BAR: usize = 20;

/// One row for each slice. Its bar shows live memory, running time or else the whole weight.
pub fn write(profile: &Profile, slices: &[Slice], style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
    let height = |slice: &Slice| {
        slice
            .live
            .map(|live| live.saturating_add(slice.collected.unwrap_or(0)))
            .unwrap_or(slice.total.weight - slice.total.blocked)
    };
    let highest = slices.iter().map(height).max().unwrap_or(0).max(1);
    let figures = |heading, of: &dyn Fn(&Slice) -> Option<String>| {
        Column::figures(heading, slices.iter().map(|slice| of(slice).unwrap_or_default()))
    };
    let weight = |weight| Some(amount(weight, profile.run.unit));
    let wall = profile.run.mode == Mode::Wall;
    // Starts are exact, so that they can be given to --time.
    let decimals =
        slices.get(1).map_or(3, |next| 9usize.saturating_sub((next.start - slices[0].start).ilog10() as usize));
    let heading = match profile.run.mode {
        Mode::Alloc => "Allocated",
        Mode::Wall => "Running",
        _ => "Total",
    };
    let columns = vec![
        figures("From", &|slice| Some(format!("{:.decimals$} s", slice.start as f64 / 1e9))),
        figures("Blocked", &|slice| weight(slice.total.blocked).filter(|_| wall)),
        figures(heading, &|slice| weight(slice.total.weight - slice.total.blocked)),
        figures("Most live", &|slice| slice.live.map(bytes)),
        figures("After GC", &|slice| slice.collected.map(bytes)),
        Column::coloured("", slices.iter().map(|slice| (bar(height(slice) as f64 / highest as f64), GOOD)))
            .expendable(2),
        figures("%", &|slice| slice.hottest.map(|(_, weight)| percentage(weight, slice.total.weight))).expendable(1),
    ];
    let name = |slice: &Slice| slice.hottest.map_or("", |(function, _)| profile.functions[function].name.as_str());
    let names: Vec<Name<'_>> = slices.iter().map(|slice| Name { name: name(slice), ..Name::default() }).collect();
    table::write(columns, "Hottest function", &names, style, out)
}

fn bar(share: f64) -> String {
    let eighths = (share * (8 * BAR) as f64).ceil() as usize;
    let text = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    format!("{text:BAR$}")
}
