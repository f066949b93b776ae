//! The flags that choose among the calls of a trace.

use super::input::warn_of_losses;
use super::values::nanoseconds;
use super::{usage_error, warn};
use emberprof_analysis::query::calls::{Action, Calls, Filter, Rule};
use emberprof_model::Profile;
use emberprof_model::pattern::{Pattern, Syntax};

pub const HEADING: &str = "Filters";

/// The filters that `replay` shares with the commands of `emberprof uftrace`.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Filters {
    /// Only these functions and what they call
    #[arg(short = 'F', long, value_name = "PATTERN", help_heading = HEADING)]
    pub filter: Vec<String>,
    /// Leave out these functions and what they call
    #[arg(short = 'N', long, value_name = "PATTERN", help_heading = HEADING)]
    pub notrace: Vec<String>,
    /// Only these functions and their callers
    #[arg(short = 'C', long, value_name = "PATTERN", help_heading = HEADING)]
    pub caller_filter: Vec<String>,
    /// Only this many levels, counted from the top or from a function of -F
    #[arg(short = 'D', long, value_parser = clap::value_parser!(u32).range(1..), help_heading = HEADING)]
    pub depth: Option<u32>,
    /// Only calls that took at least this long, such as 5us
    #[arg(short = 't', long, value_name = "TIME", value_parser = nanoseconds, help_heading = HEADING)]
    pub time_filter: Option<u64>,
    /// Leave out calls of the system's libraries
    #[arg(long, help_heading = HEADING)]
    pub no_libcall: bool,
    /// How patterns with special characters are read
    #[arg(long = "match", value_name = "SYNTAX", default_value = "regex", ignore_case = true)]
    #[arg(value_parser = super::choices::parser::<Syntax>())]
    #[arg(help_heading = HEADING)]
    pub syntax: Syntax,
}

impl Filters {
    /// Narrows `filter` by these flags, and hides the functions that match `hidden`.
    pub fn narrow(&self, mut filter: Filter, hidden: &[String]) -> anyhow::Result<Filter> {
        let lists = [&self.filter, &self.notrace, &self.caller_filter, hidden];
        for (patterns, action) in lists.into_iter().zip([Action::Only, Action::Exclude, Action::Callers, Action::Hide])
        {
            for text in patterns.iter().flat_map(|text| text.split(';')) {
                filter.rules.push(self.rule(text, action)?);
            }
        }
        let (depth, least) = (self.depth.map(|depth| depth as usize), self.time_filter.unwrap_or(0));
        Ok(Filter { depth, least, no_library_calls: self.no_libcall, ..filter })
    }

    /// `text` is a pattern, which may end in `@LIBRARY`.
    pub fn rule(&self, text: &str, action: Action) -> anyhow::Result<Rule> {
        let (pattern, library) = text.rsplit_once('@').unwrap_or((text, ""));
        Ok(Rule { pattern: Pattern::new(pattern, self.syntax).map_err(usage_error)?, library: library.into(), action })
    }
}

/// The calls that pass `filter`, with warnings of lost events and of each pattern that matches nothing.
pub fn select<'a>(profile: &'a Profile, filter: &Filter) -> anyhow::Result<Calls<'a>> {
    let calls = Calls::select(profile, filter)?;
    warn_of_losses(profile);
    for pattern in calls.unmatched() {
        warn(format_args!(
            "`{pattern}` matches no traced function; a pattern without special characters is a whole name"
        ));
    }
    Ok(calls)
}
