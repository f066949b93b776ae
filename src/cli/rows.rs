//! What the rows of `report` and `diff` stand for, and how many are shown.

use super::usage_error;
use emberprof_analysis::query::graph::Choice;
use emberprof_analysis::query::label::Grain;

/// How many rows a table has on a terminal.
pub const SCREENFUL: usize = 40;

/// The values of `--by`.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Function,
    Line,
    Instruction,
    File,
    Library,
    Thread,
}

impl By {
    /// The grain, if the choice of functions has a meaning at it.
    pub fn grain(self, choice: &Choice) -> anyhow::Result<Grain> {
        if choice.keep.is_some() && matches!(self, Self::File | Self::Library | Self::Thread) {
            return Err(usage_error(
                "--keep chooses functions, and these rows are not within one; use --focus or --hide",
            ));
        }
        Ok(match self {
            Self::Function => Grain::Function,
            Self::Line => Grain::Line,
            Self::Instruction => Grain::Instruction,
            Self::File => Grain::File,
            Self::Library => Grain::Library,
            Self::Thread => Grain::Thread,
        })
    }
}

/// How many rows `-n` allows.
pub fn row_limit(asked: Option<usize>, on_screen: bool) -> usize {
    asked.or(on_screen.then_some(SCREENFUL)).filter(|&limit| limit > 0).unwrap_or(usize::MAX)
}
