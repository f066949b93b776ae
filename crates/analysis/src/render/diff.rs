//! The table of `diff`.

use std::io::{self, Write};

use super::number::{amount, grouped, percentage};
use super::report::{heading, location_columns};
use super::style::{FAINT, GOOD, HOT, PLAIN, TextStyle};
use super::table::{self, Column, Name};
use crate::query::diff::{Change, Diff};
use crate::query::label::{Grain, file_name};
use emberprof_model::text::printable;

/// The totals, and the first `shown` rows.
pub fn write(diff: &Diff, grain: Grain, shown: usize, style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", totals(diff, style))?;
    if let Some(text) = resolution(diff) {
        writeln!(out, "{}", style.paint(FAINT, text))?;
    }
    writeln!(out)?;

    let (rows, rest) = diff.rows.split_at(shown.min(diff.rows.len()));
    let side = |heading, of: fn(&Change) -> u64| Column::figures(heading, rows.iter().map(|row| weight(diff, row, of)));
    let changes = |heading, text: &dyn Fn(&Change) -> String| {
        Column::coloured(heading, rows.iter().map(|row| (text(row), colour(row))))
    };
    let mut columns = vec![
        side("Before", |row| row.before),
        side("After", |row| row.after),
        changes("Change", &|row| growth(diff, row)),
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
        writeln!(out, "{}", style.paint(FAINT, format_args!("~ marks a change that {} can explain.", noise(diff))))?;
    }
    Ok(())
}

/// The same for a pull request. `failures` are those of the gate, if there was one.
pub fn write_markdown(
    diff: &Diff,
    grain: Grain,
    shown: usize,
    failures: Option<&[String]>,
    out: &mut dyn Write,
) -> io::Result<()> {
    if let Some(failures) = failures {
        writeln!(out, "**{}**\n", if failures.is_empty() { "Passed" } else { "Failed" })?;
        failures.iter().try_for_each(|failure| writeln!(out, "- {}\n", code_span(failure)))?;
    }
    writeln!(out, "{}. {}\n", totals(diff, &TextStyle::default()), resolution(diff).unwrap_or_default())?;
    let heading = if matches!(grain, Grain::Label(_)) { "Value" } else { heading(grain) };
    writeln!(out, "| {heading} | Before | After | Change | Relative | |\n|---|--:|--:|--:|--:|---|")?;
    for row in diff.rows.iter().take(shown) {
        let place =
            row.label.file.as_deref().zip(row.label.line).map(|(file, line)| format!(" {}:{line}", file_name(file)));
        let name = code_span(&(row.label.name.clone() + &place.unwrap_or_default())).replace('|', "\\|");
        let [before, after] = [weight(diff, row, |it| it.before), weight(diff, row, |it| it.after)];
        let mark = if row.is_noise() { "noise" } else { "" };
        writeln!(out, "| {name} | {before} | {after} | {} | {} | {mark} |", growth(diff, row), relative(row))?;
    }
    Ok(())
}

/// Text in which Markdown finds no markup, link or mention.
fn code_span(text: &str) -> String {
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    format!("{0} {1} {0}", "`".repeat(longest_run + 1), printable(text))
}

fn totals(diff: &Diff, style: &TextStyle) -> String {
    let whole = &diff.whole;
    let [before, after] = [whole.before, whole.after].map(|total| amount(total, diff.unit));
    let verdict = if whole.is_noise() { format!(", within {}", noise(diff)) } else { String::new() };
    let change = style.paint(colour(whole), format!("{} ({})", signed_amount(diff, whole), relative(whole)));
    format!("{before} before, {after} after: {change}{verdict}")
}

fn noise(diff: &Diff) -> &'static str {
    if diff.runs == [1, 1] { "sampling noise" } else { "the spread of the runs" }
}

/// What the totals rest on, and the smallest change that they could have shown.
fn resolution(diff: &Diff) -> Option<String> {
    let smallest = format!("{:.1}%", diff.share(diff.whole.noise));
    let kind = if diff.measured { "measured" } else { "sampled" };
    let [before, after] = diff.runs;
    Some(match diff.runs {
        _ if diff.whole.before == 0 => return None,
        [1, 1] if diff.whole.noise == 0.0 => {
            "The totals are measured, so any change shows. Only several runs a side can tell it from chance.".to_owned()
        }
        [1, 1] => format!("These samples could show a change of {smallest} in the total, or more."),
        _ => format!(
            "These are the {kind} means of {before} and {after} runs, which could show a change of {smallest} or more."
        ),
    })
}

fn weight(diff: &Diff, row: &Change, of: fn(&Change) -> u64) -> String {
    match of(row) {
        0 => "-".to_owned(),
        weight if diff.normalised => percentage(weight, of(&diff.whole)),
        weight => amount(weight, diff.unit),
    }
}

fn growth(diff: &Diff, row: &Change) -> String {
    if diff.normalised { format!("{:+.1}%", diff.impact(row)) } else { signed_amount(diff, row) }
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
