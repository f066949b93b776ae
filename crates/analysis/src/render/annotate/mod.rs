//! Hot regions of machine code, and the tables that sum them up.

mod arrows;
mod code;
pub mod json;
mod tables;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::names::shorten;
use super::number::{amount, counted};
use super::style::{HEADING, TextStyle, clip, heat};
use crate::query::regions::{Listing, Region, Widths, kind_of_code};
use crate::query::tally::percent;
use emberprof_model::Profile;
use emberprof_model::text::printable;
use emberprof_symbols::{NoCode, NoSource, Source};

const NO_SHARE: &str = "       ";
const SHARE_WIDTH: usize = NO_SHARE.len();
/// However narrow the terminal, this much of a name is shown.
const MIN_ROOM: usize = 30;
/// How many paths a note about sources lists.
const LISTED_PATHS: usize = 3;

/// A region, and why some of its code is missing if it is.
pub struct Shown<'a> {
    pub listing: Listing<'a>,
    pub missing: Option<NoCode>,
}

/// The paths of the source files that `shown` refers to.
pub fn source_paths<'a>(profile: &'a Profile, shown: &[Shown]) -> BTreeSet<&'a str> {
    let places = shown.iter().flat_map(|Shown { listing, .. }| {
        let sampled = listing.region.frames.iter().flat_map(|&(frame, _)| &profile.frames[frame].places);
        sampled.chain(listing.lines.iter().flat_map(|line| line.places))
    });
    places.filter_map(|place| Some(profile.files[place.file?].as_str())).collect()
}

/// What all parts of the output share.
pub struct Page<'a> {
    pub profile: &'a Profile,
    /// What shares are of.
    pub total: u64,
    pub sources: BTreeMap<&'a str, Result<Source, NoSource>>,
    pub source_only: bool,
    pub style: TextStyle,
}

impl Page<'_> {
    /// Each of `shown` under a heading that starts with `title`, and what is wrong with their sources.
    pub fn regions(&self, title: Option<&str>, shown: &[Shown], out: &mut dyn Write) -> io::Result<()> {
        for (index, shown) in shown.iter().enumerate() {
            let title = title.map(|title| format!("{title} {}: ", index + 1)).unwrap_or_default();
            self.region(&title, shown, out)?;
        }
        self.source_notes(out)
    }

    fn region(&self, title: &str, Shown { listing, missing }: &Shown, out: &mut dyn Write) -> io::Result<()> {
        let region = listing.region;
        let name = self.fitted(&self.profile.functions[region.function].name, title.len());
        writeln!(out, "{}", self.style.paint(HEADING, format_args!("{title}{name}")))?;
        write!(out, "  {}", printable(&self.origin(region)))?;
        if self.total > 0 {
            write!(out, "; {:.2}% of {}", self.percent(region.weight), amount(self.total, self.profile.run.unit))?;
        }
        let (sampled, moved) = (widths(listing.widths()), widths(listing.widths_before_skid()));
        writeln!(out, "{}{sampled}", if sampled.is_empty() { "" } else { "; " })?;
        if moved != sampled {
            writeln!(out, "  Allowing for a skid of one instruction: {moved}")?;
        }
        if let Some(reason) = missing.as_ref().filter(|_| !self.source_only) {
            writeln!(out, "  Instructions are missing: {}.", printable(&reason.to_string()))?;
        }
        if listing.left_out > 0 {
            let left_out = counted(listing.left_out as u64, "instruction");
            writeln!(out, "  This leaves out {left_out} far from any sample; --all shows the whole function.")?;
        }
        writeln!(out)?;
        if self.source_only || listing.lines.is_empty() {
            self.source(listing, out)?;
        } else {
            self.instructions(&listing.lines, out)?;
        }
        writeln!(out)
    }

    fn source_notes(&self, out: &mut dyn Write) -> io::Result<()> {
        for reason in [NoSource::Changed, NoSource::Private, NoSource::Missing] {
            let paths: Vec<_> =
                self.sources.iter().filter(|(_, source)| source.as_ref().err() == Some(&reason)).collect();
            for (path, _) in paths.iter().take(LISTED_PATHS) {
                writeln!(out, "Source is not shown: {} {reason}.", printable(path))?;
            }
            if paths.len() > LISTED_PATHS {
                writeln!(out, "The same goes for {}.", counted((paths.len() - LISTED_PATHS) as u64, "more file"))?;
            }
        }
        if self.sources.values().any(Result::is_err) {
            writeln!(out, "Say where sources are with --source-dir DIR or --source-map FROM=TO.\n")?;
        }
        Ok(())
    }

    /// The library, or the compiler and its number for this version of the function.
    fn origin(&self, region: &Region) -> String {
        let object = &self.profile.objects[region.object];
        kind_of_code(object) + &object.compile_id.map(|id| format!(", compile id {id}")).unwrap_or_default()
    }

    fn percent(&self, weight: u64) -> f64 {
        percent(weight, self.total)
    }

    fn share(&self, weight: u64) -> Cow<'static, str> {
        match self.percent(weight) {
            _ if weight == 0 => NO_SHARE.into(),
            percent => self.style.paint(heat(percent), format_args!("{percent:6.2}%")).into(),
        }
    }

    /// The columns that are left after `used`, if there is a limit.
    fn room(&self, used: usize) -> Option<usize> {
        self.style.width.map(|width| width.saturating_sub(used).max(MIN_ROOM))
    }

    /// A name from the profile, made safe and shortened to the columns that are left after `used`.
    fn fitted<'t>(&self, name: &'t str, used: usize) -> Cow<'t, str> {
        let name = printable(name);
        self.room(used).map(|room| shorten(&name, room).into_owned().into()).unwrap_or(name)
    }

    /// The same for a line of source, which loses its end.
    fn clipped(&self, text: &str, used: usize) -> String {
        clip(&printable(text), self.room(used).unwrap_or(usize::MAX)).into_owned()
    }
}

/// The percentage of each width that has weight, narrowest first.
fn width_shares(widths: Widths) -> impl DoubleEndedIterator<Item = String> {
    let Widths { scalar, vector128, vector256, vector512, scalable } = widths;
    let parts =
        [("scalar", scalar), ("128-bit", vector128), ("256-bit", vector256), ("512-bit", vector512), ("SVE", scalable)];
    let sum: f64 = parts.iter().map(|&(_, weight)| weight as f64).sum();
    parts
        .into_iter()
        .filter(|&(_, weight)| weight > 0)
        .map(move |(name, weight)| format!("{:.0}% {name}", 100.0 * weight as f64 / sum))
}

fn widths(widths: Widths) -> String {
    width_shares(widths).collect::<Vec<_>>().join(", ")
}
