//! What the rows of `report` and `diff` stand for, and how many are shown.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use clap::builder::{NonEmptyStringValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, Command};

use super::usage_error;
use emberprof_analysis::query::graph::Choice;
use emberprof_analysis::query::label::Grain;
use emberprof_model::label_key;
use emberprof_model::text::printable;

/// How many rows a table has on a terminal.
pub const SCREENFUL: usize = 40;

const GRAINS: [(&str, Grain); 8] = [
    ("function", Grain::Function),
    ("line", Grain::Line),
    ("instruction", Grain::Instruction),
    ("file", Grain::File),
    ("library", Grain::Library),
    ("thread", Grain::Thread),
    ("process", Grain::Process),
    ("command", Grain::Command),
];

/// Parses `--by`. Any word that is not one of [`GRAINS`] is the key of a label.
#[derive(Clone)]
pub struct By;

impl TypedValueParser for By {
    type Value = Grain;

    fn parse_ref(&self, command: &Command, flag: Option<&Arg>, value: &OsStr) -> Result<Grain, clap::Error> {
        let word = NonEmptyStringValueParser::new().parse_ref(command, flag, value)?;
        let known = GRAINS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
        Ok(known.map_or_else(|| Grain::Label(word.leak().trim()), |&(_, grain)| grain))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(
            GRAINS.iter().map(|&(name, _)| name).chain([label_key::STATE, label_key::TYPE]).map(PossibleValue::new),
        ))
    }
}

/// Requires that the choice of functions has a meaning at this grain.
pub fn check_choice(grain: Grain, choice: &Choice) -> anyhow::Result<()> {
    if choice.keep.is_some() && !matches!(grain, Grain::Function | Grain::Line | Grain::Instruction) {
        return Err(usage_error("--keep chooses functions, and these rows are not within one; use --focus or --hide"));
    }
    Ok(())
}

/// Requires that the label is one of `keys`, if the grain is a label's.
pub fn check_label(grain: Grain, keys: BTreeSet<&str>) -> anyhow::Result<()> {
    match grain {
        Grain::Label(key) if !keys.iter().any(|known| known.eq_ignore_ascii_case(key)) => {
            let words: Vec<&str> = GRAINS.iter().map(|&(name, _)| name).chain(keys).collect();
            let recorder = match key.to_ascii_lowercase().as_str() {
                label_key::WAIT | label_key::PEER | label_key::PATH | label_key::LOCK | label_key::OWNER => "--wall",
                label_key::HEAP | label_key::TYPE => "--alloc",
                label_key::TASK => "--tasks",
                _ => "",
            };
            let source =
                if recorder.is_empty() { String::new() } else { format!(", which comes from `record {recorder}`") };
            Err(usage_error(format_args!(
                "no sample has a label `{key}`{source}; here --by takes {}",
                printable(&words.join(", "))
            )))
        }
        _ => Ok(()),
    }
}

/// How many rows `-n` allows.
pub fn row_limit(asked: Option<usize>, on_screen: bool) -> usize {
    asked.or(on_screen.then_some(SCREENFUL)).filter(|&limit| limit > 0).unwrap_or(usize::MAX)
}
