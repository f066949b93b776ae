//! `emberprof report --slowest`.

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::Context;

use super::filters::select;
use super::input::Inputs;
use super::output::Output;
use emberprof_analysis::query::calls::{Filter, Names, entry_place};
use emberprof_analysis::render::number::duration;
use emberprof_analysis::render::slowest::{self, Call};
use emberprof_analysis::render::style::FAINT;
use emberprof_model::text::printable;

/// A sum has no calls, so each file is searched alone.
pub fn run(most: usize, inputs: &Inputs, json: bool, output: &Output) -> anyhow::Result<ExitCode> {
    let (mut found, mut shortest) = (Vec::new(), None);
    for path in &inputs.files {
        let profile = inputs.load_other(path)?;
        let selection = inputs.reading.selection(&profile.run);
        let calls = select(&profile, &Filter::of(&selection, &profile))?;
        let is_focused = |frame| {
            let name = &profile.functions[entry_place(&profile, frame).function].name;
            selection.focus.is_empty() || selection.focus.iter().any(|focus| focus.is_match(name))
        };
        let wanted: Vec<_> = profile.frames.indices().map(is_focused).collect();
        let (names, file) = (Names::new(&profile, false), path.to_string_lossy());
        let slow = calls.slowest(most, &names, |frame| wanted[frame.index()]);
        let slow = slow.with_context(|| format!("cannot read the calls of {}", path.display()))?;
        found.extend(slow.into_iter().map(|call| Call::new(call, &profile, &names, &file)));
        found.sort_by_key(|call| Reverse(call.duration));
        found.truncate(most);
        shortest = shortest.max(profile.run.shortest_call);
    }
    if json {
        output.json(&serde_json::json!({ "calls": found }))?;
        return Ok(ExitCode::SUCCESS);
    }
    let style = output.style();
    output.write(|out| {
        let Some(first) = found.first() else { return writeln!(out, "There are no calls to show.") };
        slowest::write(&found, &style, out)?;
        writeln!(out)?;
        if let Some(shortest) = shortest.map(duration) {
            writeln!(out, "Calls under {shortest} were not recorded, so none is known to be usual.")?;
        }
        let [start, end] = [first.start, first.start.saturating_add(first.duration).saturating_add(999)]
            .map(|time| format!("{}.{:06}", time / 1_000_000_000, time / 1000 % 1_000_000));
        let file = shlex::try_quote(&first.file).unwrap_or_default();
        let next = format!("`emberprof replay --tid {} --time {start}..{end} {file}`", first.tid);
        writeln!(out, "{} {}", style.paint(FAINT, "next:"), printable(&next))
    })?;
    Ok(ExitCode::SUCCESS)
}
