//! The tables that follow the listings.

use std::io::{self, Write};

use super::{Page, Shown};
use crate::query::facts::Facts;
use crate::query::regions::{Region, SourceLoop, kind_of_code};
use crate::render::loops;
use crate::render::number::counted;
use crate::render::style::{HEADING, heat};
use crate::render::table::{self, Column, Name};
use emberprof_model::text::printable;

/// With fewer samples, the shares of single instructions are mostly noise.
const ENOUGH_SAMPLES: u64 = 1000;

impl Page<'_> {
    /// The hottest regions and functions, and the kinds of code.
    pub fn tables(
        &self,
        shown: &[Shown],
        functions: &[Region],
        kinds: &[(String, u64)],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let regions: Vec<_> = shown.iter().map(|shown| shown.listing.region).collect();
        let addresses =
            |region: &&Region| region.addresses(self.profile).map(|(first, last)| format!("{first:#x}..{last:#x}"));
        let verdict = |shown: &Shown| {
            let is_its = |(_, found): &&(_, SourceLoop)| found.weight_in(self.profile, shown.listing.region) > 0;
            shown.loops.first().filter(is_its).map(|(_, found)| loops::brief(found.verdict))
        };
        let details = vec![
            Column::figures("Addresses", regions.iter().map(|region| addresses(region).unwrap_or_default()))
                .expendable(3),
            Column::figures("Loop", shown.iter().map(|shown| verdict(shown).unwrap_or_default())).expendable(1),
        ];
        let name = |shown: &Shown| {
            let (name, host) = shown.name(self.profile);
            let after = host.map(|host| format!(" (inlined in {})", printable(host))).unwrap_or_default();
            Name { name, after, ..Name::default() }
        };
        self.table("Hottest regions", &regions, details, &Vec::from_iter(shown.iter().map(name)), out)?;
        self.functions("\nHottest functions, after inlining", functions, out)?;

        writeln!(out, "\n{}", self.style.paint(HEADING, "Distribution by kind of code"))?;
        let names: Vec<_> = kinds.iter().map(|(name, _)| Name { name, ..Name::default() }).collect();
        table::write(vec![self.shares(kinds.iter().map(|&(_, weight)| weight))], "Code", &names, &self.style, out)?;
        match Facts::of(self.profile).samples {
            ENOUGH_SAMPLES.. => Ok(()),
            few => writeln!(
                out,
                "\nWith only {} the shares are rough: record for longer, or raise -F.",
                counted(few, "sample")
            ),
        }
    }

    /// The weight that the function which is shown has in other functions' code.
    pub fn inlined_copies(&self, hosts: &[Region], out: &mut dyn Write) -> io::Result<()> {
        if hosts.is_empty() { Ok(()) } else { self.functions("It is also inlined into", hosts, out) }
    }

    fn functions(&self, title: &str, regions: &[Region], out: &mut dyn Write) -> io::Result<()> {
        let name = |region: &Region| Name { name: &self.profile.functions[region.function].name, ..Name::default() };
        self.table(title, &Vec::from_iter(regions), Vec::new(), &Vec::from_iter(regions.iter().map(name)), out)
    }

    fn table(
        &self,
        title: &str,
        regions: &[&Region],
        details: Vec<Column>,
        names: &[Name],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let objects = || regions.iter().map(|region| &self.profile.objects[region.object]);
        let mut columns = vec![
            self.shares(regions.iter().map(|region| region.weight)),
            Column::text("Code", objects().map(kind_of_code)).expendable(2),
            Column::figures(
                "Id",
                objects().map(|object| object.compile_id.map(|id| id.to_string()).unwrap_or_default()),
            ),
        ];
        columns.extend(details);
        writeln!(out, "{}", self.style.paint(HEADING, title))?;
        table::write(columns, "Function", names, &self.style, out)
    }

    fn shares(&self, weights: impl Iterator<Item = u64>) -> Column {
        let cell = |percent: f64| (format!("{percent:6.2}%"), heat(percent));
        Column::coloured("Share", weights.map(|weight| cell(self.percent(weight))))
    }
}
