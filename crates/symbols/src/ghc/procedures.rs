//! The procedures in GHC's DWARF, which other readers get wrong.
//!
//! A subprogram's range covers only its first block. The others are lexical blocks under it, which lie
//! outside that range, and `-g1` leaves them out.

use std::ops::Range;

use gimli::{DebuggingInformationEntry, UnitRef};

use super::names;
use crate::binary::Reader;

pub struct Procedure {
    pub range: Range<u64>,
    /// The top-level binding that it is part of, if it has a source note. Otherwise only a label.
    pub binding: String,
    /// What its own symbol says.
    pub label: String,
}

/// The procedures of one module, by rising address.
pub fn read(unit: UnitRef<Reader>) -> gimli::Result<Vec<Procedure>> {
    let text = |entry: &DebuggingInformationEntry<_>, name| {
        let value = entry.attr_value(name).and_then(|value| unit.attr_string(value).ok());
        value.map(|text| text.to_string_lossy().into_owned()).unwrap_or_default()
    };
    let (mut procedures, mut has_blocks) = (Vec::<Procedure>::new(), false);
    let mut entries = unit.entries();
    while let Some(entry) = entries.next_dfs()? {
        let range = || unit.die_ranges(entry).ok()?.next().ok()?.map(|range| range.begin..range.end);
        match (entry.tag(), procedures.last_mut()) {
            (gimli::DW_TAG_subprogram, _) => procedures.push(Procedure {
                // Later versions start one byte before the entry, which is aligned.
                range: range().map_or(0..0, |range| range.start.saturating_add(range.start & 1)..range.end),
                binding: text(entry, gimli::DW_AT_name),
                label: text(entry, gimli::DW_AT_MIPS_linkage_name) + &text(entry, gimli::DW_AT_linkage_name),
            }),
            (gimli::DW_TAG_lexical_block, Some(procedure)) => {
                procedure.range.end = procedure.range.end.max(range().map_or(0, |range| range.end));
                has_blocks = true;
            }
            _ => {}
        }
    }
    procedures.retain(|procedure| procedure.range.start != 0);
    procedures.sort_unstable_by_key(|procedure| procedure.range.start);

    let module = module(unit, &procedures);
    let mut next = unit.unit_ranges()?.next()?.map_or(0, |range| range.end);
    for procedure in procedures.iter_mut().rev() {
        if !has_blocks {
            procedure.range.end = procedure.range.end.max(next);
        }
        next = procedure.range.start;
        procedure.binding = format!("{module}.{}", top_level(&procedure.binding));
        procedure.label = super::name(&procedure.label).unwrap_or_else(|| format!("{module}.{}", procedure.label));
    }
    Ok(procedures)
}

fn module(unit: UnitRef<Reader>, procedures: &[Procedure]) -> String {
    // `:Main` holds only the wrapper through which the runtime enters `Main`.
    let mut named = procedures.iter().filter_map(|procedure| Some(names::split(&procedure.label)?.0));
    named.find(|module| !module.starts_with(':')).unwrap_or_else(|| {
        let file = unit.name.map(|name| name.to_string_lossy()).unwrap_or_default();
        file.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default().to_owned()
    })
}

/// Some versions call a local function `outer.local`. An operator can hold dots of its own.
fn top_level(binding: &str) -> &str {
    let is_word = binding.starts_with(|first: char| first.is_alphabetic() || first == '_');
    binding.split('.').next().filter(|_| is_word).unwrap_or(binding)
}
