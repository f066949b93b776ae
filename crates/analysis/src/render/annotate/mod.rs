//! Hot regions of machine code, and the tables that sum them up.

mod arrows;
mod code;
pub mod json;
mod tables;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::loops;
use super::names::shorten;
use super::number::{amount, counted};
use super::style::{HEADING, TextStyle, clip, heat};
use crate::query::label::file_name;
use crate::query::origin::Origin;
use crate::query::regions::{Leaves, Listing, Region, SourceLoop, Verdict, kind_of_code};
use crate::query::tally::percent;
use emberprof_model::text::printable;
use emberprof_model::{FunctionId, Place, Profile};
use emberprof_symbols::{NoCode, NoSource, Source};

const NO_SHARE: &str = "       ";
const SHARE_WIDTH: usize = NO_SHARE.len();
/// However narrow the terminal, this much of a name is shown.
const MIN_ROOM: usize = 30;
/// A loop with less than one part in this many of a region is not spoken of, and no more loops than this are.
const MINOR_PART: u64 = 50;
const MAX_LOOPS: usize = 8;
/// How many paths a note about sources lists.
const LISTED_PATHS: usize = 3;

/// A region, and why some of its code is missing if it is.
pub struct Shown<'a> {
    pub listing: Listing<'a>,
    pub missing: Option<NoCode>,
    /// The inlined function that it is named after.
    pub inlined: Option<FunctionId>,
    /// The loops that it has a part in or lists, hottest first, each with the place by which it is known.
    pub loops: Vec<(Option<Place>, SourceLoop)>,
}

impl<'a> Shown<'a> {
    pub fn new(profile: &Profile, leaves: &Leaves, origins: &[Origin], listing: Listing<'a>) -> Self {
        let region = listing.region;
        let mut loops = leaves.loops(profile, region);
        let is_listed = |at: u64| listing.lines.binary_search_by_key(&at, |line| line.instruction.address).is_ok();
        // A few samples that have skidded into the next loop do not make that the region's.
        let is_its = |found: &SourceLoop| found.weight_in(profile, region) > region.weight / MINOR_PART;
        loops.retain(|found| {
            is_its(found) || is_listed(*found.addresses().start()) && is_listed(*found.addresses().end())
        });
        loops.sort_by_key(|found| Reverse(found.weight_in(profile, region)));
        let loops: Vec<_> = loops.into_iter().map(|found| (found.place(origins), found)).collect();
        let main_loop = loops.first().filter(|(_, found)| found.weight_in(profile, region) > region.weight / 2);
        let is_inlined =
            |&function: &FunctionId| profile.functions[function].name != profile.functions[region.function].name;
        let inlined = match main_loop {
            Some((Some(place), _)) => Some(place.function),
            _ => region.hot_inlined(profile, origins),
        };
        Self { listing, missing: None, inlined: inlined.filter(is_inlined), loops }
    }

    /// The name of its hot function, and where that was inlined.
    fn name<'p>(&self, profile: &'p Profile) -> (&'p str, Option<&'p str>) {
        let host = profile.functions[self.listing.region.function].name.as_str();
        self.inlined.map_or((host, None), |function| (&profile.functions[function].name, Some(host)))
    }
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

    fn region(&self, title: &str, shown: &Shown, out: &mut dyn Write) -> io::Result<()> {
        let Shown { listing, missing, loops, .. } = shown;
        let region = listing.region;
        let (name, host) = shown.name(self.profile);
        let name = self.fitted(name, title.len());
        let host = host.map(|host| format!(", inlined in {}", self.fitted(host, title.len() + name.len())));
        writeln!(out, "{}{}", self.style.paint(HEADING, format_args!("{title}{name}")), host.unwrap_or_default())?;
        write!(out, "  {}", printable(&self.origin(region)))?;
        if self.total > 0 {
            write!(out, "; {:.2}% of {}", self.percent(region.weight), amount(self.total, self.profile.run.unit))?;
        }
        writeln!(out)?;
        for (place, found) in loops.iter().take(MAX_LOOPS) {
            writeln!(out, "  {}", printable(&self.verdict(*place, found)))?;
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

    fn verdict(&self, place: Option<Place>, found: &SourceLoop) -> String {
        let line = |place: Place| Some(format!("{}:{}", file_name(&self.profile.files[place.file?]), place.line?));
        let position = place.and_then(line).unwrap_or_else(|| format!("{:#x}", found.addresses().start()));
        let mut text = format!("The loop at {position} is {}", loops::verdict(found.verdict));
        match found.other {
            Some((Verdict::Scalar, weight)) if weight > 0 => {
                text += &format!("; its scalar remainder has {:.2}%", self.percent(weight));
            }
            Some((Verdict::Scalar, _)) | None => {}
            Some((other, weight)) => {
                text += &format!(" where it ran; a {} copy has {:.2}%", loops::brief(other), self.percent(weight));
            }
        }
        text + "."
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
