//! Sections, decompressed once.

use std::ops::Range;
use std::sync::OnceLock;

use object::{CompressionFormat, Object, ObjectSection, SectionKind};

use super::Binary;
use emberprof_model::limits;

/// The contents of a section.
#[derive(Clone, Copy, Debug)]
pub struct Section<'a> {
    pub address: u64,
    pub data: &'a [u8],
}

/// The decompressed contents of each section, by its index.
pub(super) struct Cache(Box<[OnceLock<Option<Vec<u8>>>]>);

impl Cache {
    pub fn new(file: &object::File) -> Self {
        // Sections count from 1.
        Self((0..=file.sections().count()).map(|_| OnceLock::new()).collect())
    }
}

impl Binary {
    /// A section of this very file that has contents, by its ELF name.
    pub fn section(&self, name: &str) -> Option<Section<'_>> {
        let section = self.file().section_by_name(name)?;
        let stored = section.compressed_data().ok()?;
        let data = if stored.format == CompressionFormat::None {
            stored.data
        } else if stored.uncompressed_size > limits::allowance(stored.data.len()) as u64 {
            return None;
        } else {
            let cached = self.sections.0.get(section.index().0)?;
            cached.get_or_init(|| Some(stored.decompress().ok()?.into_owned())).as_deref()?
        };
        (!data.is_empty()).then_some(Section { address: section.address(), data })
    }

    /// Whether a section has contents here. This decompresses nothing.
    pub fn has_section(&self, name: &str) -> bool {
        self.file().section_by_name(name).and_then(|section| section.file_range()).is_some_and(|(_, size)| size > 0)
    }

    /// The addresses of each section that holds code.
    pub fn code_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let code = self.file().sections().filter(|section| section.kind() == SectionKind::Text);
        code.map(|section| section.address()..section.address().saturating_add(section.size()))
    }
}
