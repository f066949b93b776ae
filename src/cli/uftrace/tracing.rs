//! The options of `uftrace record`, which every command takes, also where nothing can be recorded.

use std::num::NonZeroU32;

#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
pub struct Tracing {
    /// Record these arguments
    #[arg(short = 'A', long, value_name = "PATTERN@arg1,...")]
    pub argument: Vec<String>,
    /// Record these results
    #[arg(short = 'R', long, value_name = "PATTERN@retval")]
    pub retval: Vec<String>,
    /// Record the arguments and results that debug information describes
    #[arg(short, long)]
    pub auto_args: bool,
    /// Trace these functions, beside any that were built with -pg; with @LIBRARY, inside that library
    #[arg(short = 'P', long, value_name = "PATTERN", value_delimiter = ';')]
    pub patch: Vec<String>,
    /// Leave these functions alone. Of -P and -U, the later holds
    #[arg(short = 'U', long, value_name = "PATTERN", value_delimiter = ';')]
    pub unpatch: Vec<String>,
    /// Where on the command line each pattern of those two is.
    #[arg(skip)]
    pub positions: [Vec<usize>; 2],
    /// Trace the calls that libraries make of each other too
    #[arg(short = 'l', long)]
    pub nest_libcall: bool,
    /// At this signal: trace_on, trace_off or finish
    #[arg(long, value_name = "SIGNAL@ACTION")]
    pub signal: Vec<String>,
    /// Record no call that is deeper than this
    #[arg(long, value_name = "DEPTH")]
    pub max_stack: Option<NonZeroU32>,
    /// Run the hooks, but record nothing
    #[arg(long)]
    pub nop: bool,
    /// Print the program's real, system and user time
    #[arg(long)]
    pub time: bool,
    /// Lay the program out at the same addresses in every run
    #[arg(long)]
    pub no_randomize_addr: bool,
    /// The clock of timestamps
    #[arg(long, value_parser = ["mono"])]
    pub clock: Option<String>,
}

#[cfg(not(target_os = "linux"))]
impl Tracing {
    pub fn record(
        &self,
        _: &super::Analysis,
        _: &[super::OsString],
        _: &super::Path,
    ) -> anyhow::Result<(super::ExitCode, bool)> {
        crate::cli::unavailable::without_linux("`uftrace record`").map(|status| (status, false))
    }
}
