//! The summary with which a recording closes.

use std::io::{self, Write};
use std::path::Path;

use super::DEFAULT_PROFILE;
use super::output::style_of;
use emberprof_analysis::query::facts::Facts;
use emberprof_analysis::query::gc::merge_collector_threads;
use emberprof_analysis::query::graph::Choice;
use emberprof_analysis::query::group::has_label;
use emberprof_analysis::query::idle::merge_idle_threads;
use emberprof_analysis::query::label::Grain;
use emberprof_analysis::query::rows::{self, Row};
use emberprof_analysis::render::overview;
use emberprof_analysis::render::report::Report;
use emberprof_analysis::render::style::FAINT;
use emberprof_model::text::printable;
use emberprof_model::{Mode, Profile, label_key};

const ROWS: usize = 10;
/// The width in a log or a pipe, where names of thousands of characters would bury the rest.
const WIDTH: usize = 160;

/// Prints the summary of a recording into `path` on standard error.
/// `rows` are those that [`emberprof_analysis::import::open_shallow`] gave.
pub fn print(mut profile: Profile, rows: Option<Vec<Row>>, path: &Path) {
    merge_collector_threads(&mut profile);
    merge_idle_threads(&mut profile);
    let mut text = Vec::new();
    // One write keeps it whole beside the output of the program's children, and a failure has nowhere to go.
    let _ = write(&profile, rows, path, &mut text).and_then(|()| io::stderr().write_all(&text));
}

fn write(profile: &Profile, rows: Option<Vec<Row>>, path: &Path, out: &mut dyn Write) -> io::Result<()> {
    let (facts, mut style) = (Facts::of(profile), style_of(io::stderr()));
    style.width = style.width.or(Some(WIDTH));
    let name = path.to_string_lossy();
    writeln!(out, "\nemberprof: wrote {}: {}", printable(&name), overview::measure(profile, &facts))?;
    overview::heap(profile).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    let mut rows = rows.unwrap_or_else(|| rows::rows_by(profile, Grain::Function, &Choice::default()));
    rows.retain(|row| row.own.weight > 0);
    if !rows.is_empty() {
        writeln!(out)?;
        Report { profile, facts: &facts, grain: Grain::Function, raw: false, style }.flat(&rows, ROWS, out)?;
        writeln!(out)?;
    }
    overview::write_remarks(&overview::remarks(profile, &facts, true), &style, out)?;
    if rows.is_empty() {
        return Ok(());
    }
    let file =
        shlex::try_quote(&name).ok().filter(|_| name != DEFAULT_PROFILE).map(|it| format!(" {it}")).unwrap_or_default();
    let other = match profile.run.mode {
        Mode::Trace => "replay",
        Mode::Alloc => "report --live",
        Mode::Wall if has_label(profile, label_key::OWNER) => "report --holders",
        Mode::Wall => "report --by wait",
        Mode::Cpu | Mode::Event => "annotate",
    };
    let next = format!("`emberprof report --tree{file}`, `{other}` or `view`");
    writeln!(out, "{} {}", style.paint(FAINT, "next:"), printable(&next))
}
