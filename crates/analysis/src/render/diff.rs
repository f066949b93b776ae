//! The table of `diff`.

use std::io::{self, Write};

use super::number::{amount, grouped, percentage};
use super::report::{heading, location_columns};
use super::style::{FAINT, GOOD, HOT, PLAIN, TextStyle};
use super::table::{self, Column, Name};
use crate::query::diff::{Change, Diff};
use crate::query::label::Grain;

/// The totals, and the first `shown` rows.
pub fn write(diff: &Diff, grain: Grain, shown: usize, style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
    let whole = &diff.whole;
    let (before, after) = (amount(whole.before, diff.unit), amount(whole.after, diff.unit));
    let verdict = if whole.is_noise() { ", within sampling noise" } else { "" };
    let change = style.paint(colour(whole), format!("{} ({})", signed_amount(diff, whole), relative(whole)));
    writeln!(out, "{before} before, {after} after: {change}{verdict}\n")?;

    let (rows, rest) = diff.rows.split_at(shown.min(diff.rows.len()));
    let side = |heading, of: fn(&Change) -> u64| {
        let cell = |row: &Change| match of(row) {
            0 => "-".to_owned(),
            weight if diff.normalised => percentage(weight, of(whole)),
            weight => amount(weight, diff.unit),
        };
        Column::figures(heading, rows.iter().map(cell))
    };
    let changes = |heading, text: &dyn Fn(&Change) -> String| {
        Column::coloured(heading, rows.iter().map(|row| (text(row), colour(row))))
    };
    let mut columns = vec![
        side("Before", |row| row.before),
        side("After", |row| row.after),
        changes("Change", &|row| match diff.normalised {
            true => format!("{:+.1}%", diff.impact(row)),
            false => signed_amount(diff, row),
        }),
        changes("Relative", &relative).expendable(1),
        changes("", &|row| if row.is_noise() { "~" } else { "" }.to_owned()),
    ];
    columns.extend(location_columns(rows.iter().map(|row| &row.label)));
    let names: Vec<Name<'_>> = rows.iter().map(|row| Name { after: String::new(), ..Name::of(&row.label) }).collect();
    table::write(columns, heading(grain), &names, style, out)?;

    if !rest.is_empty() {
        let real = rest.iter().filter(|row| row.growth != 0.0 && !row.is_noise()).count();
        let text = format!(
            "… and {} more, of which {} changed beyond noise",
            grouped(rest.len() as u64),
            grouped(real as u64)
        );
        writeln!(out, "{}", style.paint(FAINT, text))?;
    }
    if rows.iter().any(Change::is_noise) {
        writeln!(out, "{}", style.paint(FAINT, "~ marks a change that sampling noise can explain."))?;
    }
    Ok(())
}

fn colour(change: &Change) -> anstyle::Style {
    match change.growth {
        _ if change.is_noise() => FAINT,
        0.0 => PLAIN,
        ..0.0 => GOOD,
        _ => HOT,
    }
}

fn signed_amount(diff: &Diff, change: &Change) -> String {
    format!("{}{}", if change.growth < 0.0 { '-' } else { '+' }, amount(change.growth.abs() as u64, diff.unit))
}

/// A change as a percentage of what the row itself was.
fn relative(change: &Change) -> String {
    match (change.before, change.after) {
        (0, 0) => "+0.0%".to_owned(),
        (0, _) => "new".to_owned(),
        (_, 0) => "gone".to_owned(),
        (before, _) => format!("{:+.1}%", 100.0 * change.growth / before as f64),
    }
}
