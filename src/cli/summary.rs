//! The summary with which a recording closes.

use std::io::{self, Write};
use std::path::Path;

use super::DEFAULT_PROFILE;
use super::explain::source_of;
use super::output::style_of;
use emberprof_analysis::explain::{LEADING, explain};
use emberprof_analysis::query::digest::Digest;
use emberprof_analysis::query::facts::Facts;
use emberprof_analysis::query::group::has_label;
use emberprof_analysis::query::label::Grain;
use emberprof_analysis::query::rows::Row;
use emberprof_analysis::render::findings;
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
    let mut text = Vec::new();
    // One write keeps it whole beside the output of the program's children, and a failure has nowhere to go.
    let _ = write(&mut profile, rows, path, &mut text).and_then(|()| io::stderr().write_all(&text));
}

fn write(profile: &mut Profile, rows: Option<Vec<Row>>, path: &Path, out: &mut dyn Write) -> io::Result<()> {
    let (facts, mut style) = (Facts::of(profile), style_of(io::stderr()));
    style.width = style.width.or(Some(WIDTH));
    let name = path.to_string_lossy();
    writeln!(out, "\nemberprof: wrote {}: {}", printable(&name), overview::measure(profile, &facts))?;
    overview::heap(profile).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    let found = explain(profile, rows.as_deref());
    if !found.is_empty() {
        writeln!(out)?;
        findings::write(&found[..found.len().min(LEADING)], &source_of(&[path.to_owned()]), &style, out)?;
    }
    let remarks_so_far = overview::remarks(profile, &facts, true);
    let notes_so_far = profile.notes.len();
    let Digest { grain, rows, shown, captions } =
        rows.map_or_else(|| Digest::of(profile, ROWS), |rows| Digest::of_rows(rows, ROWS));
    if !rows.is_empty() {
        writeln!(out)?;
        Report { profile, facts: &facts, grain, raw: false, style }.captioned(&rows, shown, &captions, out)?;
        writeln!(out)?;
    }
    overview::write_remarks(&[&remarks_so_far, &profile.notes[notes_so_far..]].concat(), &style, out)?;
    if rows.is_empty() {
        return Ok(());
    }
    let file =
        shlex::try_quote(&name).ok().filter(|_| name != DEFAULT_PROFILE).map(|it| format!(" {it}")).unwrap_or_default();
    let other = match profile.run.mode {
        _ if grain == Grain::Process => "report --processes",
        Mode::Trace => "replay",
        Mode::Alloc => "report --live",
        Mode::Wall if has_label(profile, label_key::OWNER) => "report --holders",
        Mode::Wall => "report --by wait",
        Mode::Cpu | Mode::Event => "annotate",
    };
    let first = if found.len() > LEADING { "explain" } else { "report --tree" };
    let next = format!("`emberprof {first}{file}`, `{other}` or `view`");
    writeln!(out, "{} {}", style.paint(FAINT, "next:"), printable(&next))
}
