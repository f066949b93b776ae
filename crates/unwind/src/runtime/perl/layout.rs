//! What differs between versions and builds of Perl. Offsets are in bytes, and the same on both processors.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// With threads a statement has the text of its path, and without them a glob that is named after it.
    pub has_threads: bool,
    pub interpreter_statement: u64,
    pub context_size: u64,
    pub context_sub: u64,
    /// The name of the file that an `eval` context requires.
    pub context_required: u64,
    /// From 5.36 a hash's name is kept in its body, and before that after its buckets.
    pub has_name_in_body: bool,
}

impl Layout {
    pub fn of(minor: u8, has_threads: bool) -> Option<Self> {
        let grown = if minor >= 32 { 8 } else { 0 };
        (minor >= 30).then_some(Self {
            has_threads,
            interpreter_statement: if minor >= 34 { 208 } else { 224 },
            context_size: 96 + grown,
            context_sub: 64 + grown,
            context_required: 56 + grown,
            has_name_in_body: minor >= 36,
        })
    }
}
