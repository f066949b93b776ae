//! The words by which the command line names the values of the libraries' enumerations.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use emberprof_analysis::query::rows::Order;
use emberprof_analysis::render::replay;
use emberprof_analysis::render::uftrace::report::{Column, TaskColumn};
use emberprof_analysis::render::uftrace::{graph, tasks};
use emberprof_model::pattern::Syntax;

pub trait Named: Copy + Send + Sync + 'static {
    /// Each value with its word and its help. A word that starts with `=` is an alias, which help does not list.
    const WORDS: &[(Self, &str, &str)];

    fn all() -> Vec<Self> {
        Self::WORDS.iter().filter(|(_, word, _)| !word.starts_with('=')).map(|it| it.0).collect()
    }

    fn from_word(word: &str) -> Option<Self> {
        Self::WORDS.iter().find(|(_, known, _)| known.trim_start_matches('=').eq_ignore_ascii_case(word)).map(|it| it.0)
    }
}

pub fn parser<T: Named>() -> impl TypedValueParser<Value = T> {
    let possible = T::WORDS.iter().map(|&(_, word, help)| {
        let value = PossibleValue::new(word.trim_start_matches('=')).hide(word.starts_with('='));
        if help.is_empty() { value } else { value.help(help) }
    });
    PossibleValuesParser::new(possible).try_map(|word| T::from_word(&word).ok_or("it is none of the possible values"))
}

impl Named for Syntax {
    const WORDS: &[(Self, &str, &str)] = &[
        (Self::Regex, "regex", "A regular expression, found anywhere in the name"),
        (Self::Glob, "glob", "A shell pattern for the whole name"),
    ];
}

impl Named for Order {
    const WORDS: &[(Self, &str, &str)] = &[
        (Self::Own, "self", ""),
        (Self::Total, "total", ""),
        (Self::Count, "count", "Calls, allocations or samples"),
        (Self::Count, "=calls", ""),
        (Self::Mean, "mean", "The mean duration of a traced call"),
        (Self::Greatest, "greatest", "The greatest duration of a traced call"),
        (Self::Name, "name", ""),
    ];
}

impl Named for replay::Field {
    const WORDS: &[(Self, &str, &str)] = &[
        (Self::Start, "start", "Seconds since the recording began, as --time takes them"),
        (Self::Duration, "duration", "How long the call took"),
        (Self::Tid, "tid", "The thread's id"),
        (Self::Addr, "addr", "The function's address in its binary"),
        (Self::Time, "time", "The time on CLOCK_MONOTONIC"),
        (Self::Delta, "delta", "The time since the thread's previous line"),
        (Self::Elapsed, "elapsed", "The time since the first call"),
        (Self::Task, "task", "The thread's name"),
        (Self::Module, "module", "The function's binary"),
    ];
}

impl Named for graph::Field {
    const WORDS: &[(Self, &str, &str)] =
        &[(Self::Total, "total", ""), (Self::Own, "self", ""), (Self::Addr, "addr", "")];
}

impl Named for tasks::Field {
    const WORDS: &[(Self, &str, &str)] = &[(Self::Total, "total", ""), (Self::Own, "self", ""), (Self::Tid, "tid", "")];
}

impl Named for Column {
    const WORDS: &[(Self, &str, &str)] = &[
        (Self::Total, "total", ""),
        (Self::TotalAvg, "total-avg", ""),
        (Self::TotalMin, "total-min", ""),
        (Self::TotalMax, "total-max", ""),
        (Self::Own, "self", ""),
        (Self::SelfAvg, "self-avg", ""),
        (Self::SelfMin, "self-min", ""),
        (Self::SelfMax, "self-max", ""),
        (Self::Call, "call", ""),
        (Self::Size, "size", ""),
    ];
}

impl Named for TaskColumn {
    const WORDS: &[(Self, &str, &str)] = &[
        (Self::Total, "total", ""),
        (Self::Own, "self", ""),
        (Self::Tid, "tid", ""),
        (Self::Func, "func", ""),
        (Self::Name, "name", ""),
    ];
}
