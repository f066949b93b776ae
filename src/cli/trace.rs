//! `emberprof trace`.

use std::num::NonZeroU32;
use std::process::ExitCode;

use super::recording::Recording;
use super::values::nanoseconds;
use super::{usage_error, warn};
use emberprof_instrument::trace::{self, Options, Role, Selector, ValueRule};
use emberprof_model::pattern::Syntax;

/// Record every call of a program's functions, with its duration
#[derive(clap::Args)]
#[command(override_usage = "emberprof trace [OPTIONS] <--pid <PID[,PID...]>|COMMAND>")]
#[command(mut_arg("all", |all| all.hide(true)), mut_arg("cgroup", |cgroup| cgroup.hide(true)))]
#[command(after_help = "A PATTERN is a function's name or a regular expression, and may end in @LIBRARY.
Repeat a flag, or separate with `;`, to give several.

Examples:
  emberprof trace -- ./server --port 8080
  emberprof trace -F handle_request -D 3 -t 10us -p 4242 --duration 5
  emberprof trace -A open@arg1/s -R open@retval/i32 -- git status
  emberprof trace -a -L libsqlite3 -- sqlite3 :memory: 'select 1'")]
pub struct Args {
    /// Keep only these functions and what they call
    #[arg(short = 'F', long, value_name = "PATTERN", value_delimiter = ';')]
    filter: Vec<String>,
    /// Leave out these functions and what they call
    #[arg(short = 'N', long, value_name = "PATTERN", value_delimiter = ';')]
    notrace: Vec<String>,
    /// Keep this many levels of calls, counted from the nearest -F function if there are any
    #[arg(short = 'D', long)]
    depth: Option<NonZeroU32>,
    /// Leave out calls that take less than this, such as 500ns, 10us or 1.5ms
    #[arg(short = 't', long, value_name = "TIME", value_parser = nanoseconds)]
    time_filter: Option<u64>,
    /// Record arguments: PATTERN@arg1,arg2/s,fparg1, or a bare PATTERN for all that its types say
    #[arg(short = 'A', long, value_name = "SPEC", value_delimiter = ';')]
    argument: Vec<String>,
    /// Record results: PATTERN@retval, PATTERN@retval/s, or a bare PATTERN for what its type says
    #[arg(short = 'R', long, value_name = "SPEC", value_delimiter = ';')]
    retval: Vec<String>,
    /// Record the arguments and result of every function whose types are known
    #[arg(short = 'a', long)]
    auto_args: bool,
    /// Hook only these functions
    #[arg(short = 'P', long, value_name = "PATTERN", value_delimiter = ';')]
    patch: Vec<String>,
    /// Do not hook these functions, which then cost nothing; what they call is still traced
    #[arg(short = 'U', long, value_name = "PATTERN", value_delimiter = ';')]
    unpatch: Vec<String>,
    /// Trace inside these system libraries too, such as libc or 'lib(ssl|crypto)'
    #[arg(short = 'L', long, value_name = "PATTERN", value_delimiter = ';')]
    library: Vec<String>,
    /// Leave out calls into system libraries
    #[arg(long)]
    no_libcall: bool,
    /// How patterns with special characters are read
    #[arg(long = "match", value_name = "SYNTAX", default_value = "regex", ignore_case = true)]
    #[arg(value_parser = super::choices::parser::<Syntax>())]
    syntax: Syntax,
    #[command(flatten)]
    recording: Recording,
}

impl Args {
    fn options(&self) -> anyhow::Result<Options> {
        let given = |texts: &[String]| texts.iter().filter(|text| !text.trim().is_empty()).cloned().collect::<Vec<_>>();
        let selectors = |texts: &[String]| -> anyhow::Result<Vec<_>> {
            given(texts).iter().map(|text| Selector::new(text, self.syntax).map_err(usage_error)).collect()
        };
        let rules =
            [(&self.argument, Role::Arguments), (&self.retval, Role::Result)].into_iter().flat_map(|(texts, role)| {
                given(texts).into_iter().map(move |text| ValueRule::new(&text, role, self.syntax).map_err(usage_error))
            });
        Ok(Options {
            only: selectors(&self.filter)?,
            except: selectors(&self.notrace)?,
            depth: self.depth,
            shortest: self.time_filter.unwrap_or(0),
            patch: selectors(&self.patch)?,
            unpatch: selectors(&self.unpatch)?,
            libraries: selectors(&self.library)?,
            no_library_calls: self.no_libcall,
            values: rules.collect::<Result<_, _>>()?,
            all_values: self.auto_args,
            ..Options::default()
        })
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = args.options()?;
    args.recording.run(|request| trace::record(request, &options).inspect(|_| options.unmatched().for_each(warn)))
}
