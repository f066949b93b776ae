//! The profile file, which `docs/file-format.md` describes.
//!
//! A file is a header and checksummed chunks. Each flush appends one chunk with whatever is new in
//! the profile's tables, so any whole prefix of the chunks is itself a profile.

pub mod calls;
mod charge;
mod chunk;
mod columns;
mod reader;
mod tables;
mod writer;

pub use reader::{read, read_in_parts, recognises};
pub use writer::Writer;

/// The version that is written. Every earlier version is read.
pub const VERSION: u32 = 1;

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not an emberprof profile")]
    NotAProfile,
    #[error("its format version is {0}, and this emberprof reads versions 1 to {VERSION}; upgrade emberprof")]
    Newer(u32),
    #[error("{0}, and no whole chunk comes before that; record it or copy it again")]
    NothingWhole(chunk::Break),
    #[error("its contents are invalid ({0}); record it again")]
    Invalid(String),
    #[error(
        "it unpacks to more than {} times its size, the limit for a profile; --trust lifts it",
        crate::limits::MAX_EXPANSION
    )]
    TooLarge,
}

impl Error {
    fn invalid(what: impl std::fmt::Display) -> Self {
        Self::Invalid(what.to_string())
    }
}

#[cfg(test)]
mod tests;
