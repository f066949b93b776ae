//! `PATTERN@ACTION,...`, which `-T` takes, and `-F` and the other filters too.

use crate::cli::usage_error;
use crate::cli::values::nanoseconds;
use emberprof_analysis::query::calls::{Action, Rule};
use emberprof_analysis::render::style;
use emberprof_model::pattern::{Pattern, Syntax, simple_name};
use emberprof_symbols::demangle;

/// How patterns are read.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub syntax: Syntax,
    /// Whether functions go by their symbols. If not, a symbol stands for its function's name.
    pub is_mangled: bool,
}

#[derive(Default)]
pub struct Trigger {
    pub pattern: String,
    /// The start of a binary's name, or `plt`.
    library: Option<String>,
    pub actions: Vec<Action>,
    pub finishes: bool,
    /// For arguments and for the result, if they are to be recorded: their specs, or none for all that the types say.
    pub values: [Option<Vec<String>>; 2],
}

impl Trigger {
    /// The triggers of some options' values. Each has the action that its option `implies`.
    pub fn parse_all(texts: &[String], implies: Option<Action>, dialect: Dialect) -> anyhow::Result<Vec<Self>> {
        let texts = texts.iter().flat_map(|text| text.split(';')).map(str::trim).filter(|text| !text.is_empty());
        texts.map(|text| Self::parse(text, implies, dialect)).collect()
    }

    fn parse(text: &str, implies: Option<Action>, dialect: Dialect) -> anyhow::Result<Self> {
        let (pattern, words) = text.split_once('@').unwrap_or((text, ""));
        let (pattern, implies) = match pattern.strip_prefix('!') {
            Some(pattern) if implies == Some(Action::Only) => (pattern, Some(Action::Exclude)),
            _ => (pattern, implies),
        };
        let pattern = match pattern.starts_with("_Z") && !dialect.is_mangled {
            true => simple_name(&demangle(pattern).0).into_owned(),
            false => pattern.to_owned(),
        };
        let mut trigger = Self { pattern, actions: Vec::from_iter(implies), ..Self::default() };
        for word in words.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            trigger.take(word).ok_or_else(|| {
                usage_error(format_args!(
                    "emberprof does not have the trigger `{word}`; it has filter, notrace, hide, caller, trace, trace_on, \
                     trace_off, finish, backtrace, depth=N, time=TIME, size=N, color=COLOR, argN, retval and auto-args"
                ))
            })?;
        }
        Ok(trigger)
    }

    /// A word that is no action names a library.
    fn take(&mut self, word: &str) -> Option<()> {
        let lower = word.to_lowercase();
        let is_numbered =
            |start| lower.strip_prefix(start).is_some_and(|rest: &str| rest.starts_with(|c: char| c.is_ascii_digit()));
        let action = match lower.split_once('=').unwrap_or((&lower, "")) {
            ("filter", "") => Action::Only,
            ("notrace", "") => Action::Exclude,
            ("hide", "") => Action::Hide,
            ("caller", "") => Action::Callers,
            ("trace", "") => Action::Keep,
            ("trace_on" | "traceon" | "trace-on", "") => Action::On,
            ("trace_off" | "traceoff" | "trace-off", "") => Action::Off,
            ("backtrace", "") => Action::Backtrace,
            ("depth", levels) => Action::Depth(levels.parse().ok()?),
            ("time", time) => Action::Least(nanoseconds(time).ok()?),
            ("size", bytes) => Action::LeastSize(bytes.parse().ok()?),
            ("color", colour) => Action::Colour(style::named(colour)?),
            ("kernel", _) => return None,
            (name, "") => {
                match name {
                    "finish" => self.finishes = true,
                    // No return address is ever changed, so there is none to put back.
                    "recover" => {}
                    "auto-args" => self.values.iter_mut().for_each(|specs| _ = specs.get_or_insert_default()),
                    _ if is_numbered("arg") || is_numbered("fparg") => {
                        self.values[0].get_or_insert_default().push(word.into())
                    }
                    _ if name.starts_with("retval") => self.values[1].get_or_insert_default().push(word.into()),
                    _ => self.library = Some(word.to_owned()),
                }
                return Some(());
            }
            _ => return None,
        };
        self.actions.push(action);
        Some(())
    }

    pub fn library(&self) -> Option<&str> {
        self.library.as_deref()
    }

    pub fn rules(&self, syntax: Syntax) -> anyhow::Result<impl Iterator<Item = Rule>> {
        let (pattern, library) = (Pattern::new(&self.pattern, syntax).map_err(usage_error)?, self.library.clone());
        let library = library.unwrap_or_default();
        Ok(self.actions.iter().map(move |&action| Rule { pattern: pattern.clone(), library: library.clone(), action }))
    }
}
