//! Qualifies the names of C++ functions that have no linkage name.
//!
//! GCC gives none to what cannot be linked to: static functions, lambdas, and templates instantiated with them.
//! Left bare, every lambda of a program would count as the one function `operator()`.

use gimli::{AttributeValue, UnitOffset, UnitRef};

use crate::binary::Reader;

/// A definition leads to its abstract instance and that to its declaration, so a longer chain is damaged.
const MAX_CHAIN: usize = 8;

/// The namespaces, types and functions of a unit that hold other entries, in the unit's order.
pub struct Scopes(Vec<Scope>);

struct Scope {
    start: UnitOffset,
    end: UnitOffset,
    parent: Option<usize>,
}

impl Scopes {
    pub fn read(unit: UnitRef<Reader>) -> gimli::Result<Self> {
        let mut scopes = Vec::<Scope>::new();
        // For each open entry, the innermost scope that holds its children, and whether that is the entry itself.
        let mut open = Vec::<(Option<usize>, bool)>::new();
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let start = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else {
                if let Some((Some(closed), true)) = open.pop() {
                    scopes[closed].end = start;
                }
                continue;
            };
            entries.skip_attributes(abbreviation.attributes())?;
            let parent = open.last().and_then(|&(scope, _)| scope);
            if abbreviation.has_children() && unnamed(abbreviation.tag()).is_some() {
                open.push((Some(scopes.len()), true));
                scopes.push(Scope { start, end: start, parent });
            } else if abbreviation.has_children() {
                open.push((parent, false));
            }
        }
        Ok(Self(scopes))
    }

    /// What stands before the name of the function at `entry`, such as `grid::Row::`.
    pub fn prefix(&self, unit: UnitRef<Reader>, mut entry: UnitOffset) -> String {
        let mut names = Vec::new();
        while let Some(scope) = self.around(declaration(unit, entry)).filter(|_| names.len() < MAX_CHAIN * 4) {
            let Ok(declared) = unit.entry(declaration(unit, scope)) else { break };
            let name = declared.attr_value(gimli::DW_AT_name).and_then(|name| unit.attr_string(name).ok());
            names.push(name.map_or(unnamed(declared.tag()).unwrap_or_default().into(), |name| name.to_string_lossy()));
            entry = scope;
        }
        names.iter().rev().flat_map(|name| [name, "::"]).collect()
    }

    fn around(&self, entry: UnitOffset) -> Option<UnitOffset> {
        let last = self.0.partition_point(|scope| scope.start < entry).checked_sub(1);
        let outwards = std::iter::successors(last, |&index| self.0[index].parent);
        outwards.map(|index| &self.0[index]).find(|scope| entry < scope.end).map(|scope| scope.start)
    }
}

/// What a scope of this kind is called when it has no name.
fn unnamed(tag: gimli::DwTag) -> Option<&'static str> {
    match tag {
        gimli::DW_TAG_namespace => Some("(anonymous namespace)"),
        gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => Some("{unnamed type}"),
        gimli::DW_TAG_subprogram => Some("{unnamed function}"),
        _ => None,
    }
}

/// The entry that stands where the source declares what `entry` describes.
fn declaration(unit: UnitRef<Reader>, entry: UnitOffset) -> UnitOffset {
    let origin = |&entry: &UnitOffset| {
        let entry = unit.entry(entry).ok()?;
        match entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(origin) => Some(origin),
            _ => None,
        }
    };
    std::iter::successors(Some(entry), origin).take(MAX_CHAIN).last().unwrap_or(entry)
}
