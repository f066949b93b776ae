//! Hot regions of machine code, and the tables that sum them up.

mod arrows;
mod code;
pub mod json;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::number::{amount, counted};
use super::style::{FAINT, HEADING, TextStyle, fit, heat};
use crate::model::Profile;
use crate::query::facts::Facts;
use crate::query::regions::{Listing, Region, Widths, kind_of_code};
use crate::symbols::{NoCode, NoSource, Source};
use crate::text::printable;

const SHARE_WIDTH: usize = 7;
/// With fewer samples, the shares of single instructions are mostly noise.
const ENOUGH_SAMPLES: u64 = 1000;
/// However narrow the terminal, this much of a name is shown.
const LEAST_ROOM: usize = 30;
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
        let heading = format!("{title}{}", self.profile.functions[region.function].name);
        writeln!(out, "{}", self.style.paint(HEADING, self.fitted(&heading, 0)))?;
        write!(out, "  {}", printable(&self.origin(region)))?;
        if self.total > 0 {
            write!(out, "; {:.2}% of {}", self.percent(region.weight), amount(self.total, self.profile.run.unit))?;
        }
        writeln!(out, "{}", widths(listing.widths()).map(|text| format!("; {text}")).unwrap_or_default())?;
        if let Some(reason) = missing.as_ref().filter(|_| !self.source_only) {
            writeln!(out, "  Instructions are missing: {}.", printable(&reason.to_string()))?;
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
        for reason in [NoSource::Changed, NoSource::Missing] {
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

    /// The tables of the hottest regions and functions, and of the kinds of code.
    pub fn tables(
        &self,
        regions: &[Shown],
        functions: &[Region],
        kinds: &[(String, u64)],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let name = |region: &Region| self.profile.functions[region.function].name.clone();
        let region_row = |Shown { listing, .. }: &Shown| {
            let size = listing.region.addresses(self.profile).map(|(first, last)| format!("{first:#x}..{last:#x}"));
            let cells =
                [self.origin(listing.region), size.unwrap_or_default(), widest(listing.widths()), name(listing.region)];
            (listing.region.weight, cells.to_vec())
        };
        self.table("Hottest regions", regions.iter().map(region_row).collect(), out)?;
        let function_row = |region: &Region| (region.weight, vec![self.origin(region), name(region)]);
        self.table("\nHottest functions, after inlining", functions.iter().map(function_row).collect(), out)?;
        self.table(
            "\nDistribution by kind of code",
            kinds.iter().map(|(kind, weight)| (*weight, vec![kind.clone()])).collect(),
            out,
        )?;
        let samples = Facts::of(self.profile).samples;
        if samples < ENOUGH_SAMPLES {
            writeln!(
                out,
                "\nWith only {} the shares are rough. Record for longer, or raise -F.",
                counted(samples, "sample")
            )?;
        }
        Ok(())
    }

    /// Rows of a weight and cells, the last of which takes the room that is left.
    fn table(&self, title: &str, rows: Vec<(u64, Vec<String>)>, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", self.style.paint(HEADING, title))?;
        let width =
            |column: usize| rows.iter().map(|(_, cells)| printable(&cells[column]).chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows.first().map_or(0, |(_, cells)| cells.len() - 1)).map(width).collect();
        for (weight, cells) in &rows {
            let columns = cells.iter().zip(&widths).filter(|&(_, &width)| width > 0);
            let left: String = columns.map(|(cell, width)| format!("{:width$}  ", printable(cell))).collect();
            let last = self.fitted(&cells[widths.len()], SHARE_WIDTH + 2 + left.chars().count());
            writeln!(out, "{}  {}{last}", self.share(*weight), self.style.paint(FAINT, left))?;
        }
        match rows.iter().fold(self.total, |rest, (weight, _)| rest.saturating_sub(*weight)) {
            0 => Ok(()),
            rest => writeln!(out, "{}  {}", self.share(rest), self.style.paint(FAINT, "(all others)")),
        }
    }

    /// The library, or the compiler and its number for this version of the function.
    fn origin(&self, region: &Region) -> String {
        let object = &self.profile.objects[region.object];
        kind_of_code(object) + &object.compile_id.map(|id| format!(", compile id {id}")).unwrap_or_default()
    }

    fn percent(&self, weight: u64) -> f64 {
        100.0 * weight as f64 / self.total.max(1) as f64
    }

    fn share(&self, weight: u64) -> String {
        match self.percent(weight) {
            _ if weight == 0 => " ".repeat(SHARE_WIDTH),
            percent => self.style.paint(heat(percent), format_args!("{percent:6.2}%")),
        }
    }

    /// Text from the profile, made safe, in the columns that are left after `used`.
    fn fitted(&self, text: &str, used: usize) -> String {
        let room = self.style.width.map_or(usize::MAX, |width| width.saturating_sub(used).max(LEAST_ROOM));
        fit(&printable(text), room).into_owned()
    }
}

/// The percentage of each width that has weight, narrowest first.
fn width_shares(widths: Widths) -> impl DoubleEndedIterator<Item = String> {
    let Widths { scalar, vector128, vector256, vector512 } = widths;
    let parts = [("scalar", scalar), ("128-bit", vector128), ("256-bit", vector256), ("512-bit", vector512)];
    let sum: f64 = parts.iter().map(|&(_, weight)| weight as f64).sum();
    parts
        .into_iter()
        .filter(|&(_, weight)| weight > 0)
        .map(move |(name, weight)| format!("{:.0}% {name}", 100.0 * weight as f64 / sum))
}

fn widths(widths: Widths) -> Option<String> {
    Some(width_shares(widths).collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

fn widest(widths: Widths) -> String {
    width_shares(widths).next_back().unwrap_or_default()
}
