//! Where each version of Ruby keeps the fields that a walk reads. Offsets are in bytes, and the same on both processors.

pub const CONTEXT_STACK: u64 = 0;
pub const CONTEXT_STACK_WORDS: u64 = 8;
pub const CONTEXT_FRAME: u64 = 16;
pub const CONTEXT_TAG: u64 = 24;
pub const CONTEXT_THREAD: u64 = 48;

/// Where a class keeps its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClassNames {
    /// 3.1: among its instance variables, which are a hash table.
    Table,
    /// 3.2: among its instance variables, which its shape describes.
    Shape,
    Fields {
        path: u64,
        attached: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub thread_context: u64,
    pub frame_size: u64,
    pub body_lines: u64,
    /// In 3.1 the text of a short string starts where the length of a long one is.
    pub has_packed_strings: bool,
    pub class_names: ClassNames,
    pub singleton_flag: u64,
}

const RUBY_3_1: Layout = Layout {
    thread_context: 40,
    frame_size: 64,
    body_lines: 120,
    has_packed_strings: true,
    class_names: ClassNames::Table,
    singleton_flag: 1 << 12,
};

const RUBY_3_2: Layout = Layout {
    thread_context: 48,
    body_lines: 112,
    has_packed_strings: false,
    class_names: ClassNames::Shape,
    ..RUBY_3_1
};

const RUBY_3_3: Layout =
    Layout { frame_size: 56, class_names: ClassNames::Fields { path: 152, attached: 128 }, ..RUBY_3_2 };

const RUBY_3_4: Layout = Layout { singleton_flag: 1 << 13, ..RUBY_3_3 };

const RUBY_4_0: Layout = Layout { class_names: ClassNames::Fields { path: 152, attached: 136 }, ..RUBY_3_4 };

impl Layout {
    /// `version` starts with a text such as `3.1.2`.
    pub fn of(version: &[u8]) -> Option<Self> {
        match version.first_chunk()? {
            b"3.1." => Some(RUBY_3_1),
            b"3.2." => Some(RUBY_3_2),
            b"3.3." => Some(RUBY_3_3),
            b"3.4." => Some(RUBY_3_4),
            b"4.0." => Some(RUBY_4_0),
            _ => None,
        }
    }
}
