//! What `record` and `trace` share: the choice of program and file, the closing summary and the exit status.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use super::destination::Destination;
use super::naming::Naming;
use super::targets::Targets;
use super::{DEFAULT_PROFILE, say, summary, values, warn};
use emberprof_analysis::import;
use emberprof_linux::record::{self, Error, Outcome, Request, Target};

#[derive(clap::Args)]
pub struct Recording {
    /// Write the profile here, or with - to standard output; a file that is there already is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE)]
    output: PathBuf,
    /// Print no summary at the end
    #[arg(short, long)]
    quiet: bool,
    /// Stop recording after this long, such as 10, 0.5 or 2min; the program runs on
    #[arg(long, value_name = "SECONDS", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Start a new file after this long, as FILE.0001, FILE.0002 and so on; each can be read alone
    #[arg(long, value_name = "SECONDS", value_parser = values::duration)]
    rotate: Option<Duration>,
    #[command(flatten)]
    naming: Naming,
    #[command(flatten)]
    targets: Targets,
}

impl Recording {
    /// Runs a recorder, prints how it went, and gives the status to exit with.
    pub fn run(self, recorder: impl FnOnce(&Request) -> Result<Outcome, Error>) -> anyhow::Result<ExitCode> {
        let destination = Destination::reserve(&self.output)?;
        let target = self.targets.into_target();
        if let (Target::Attach(scope), None, false) = (&target, self.duration, self.quiet) {
            scope.roots().iter().try_for_each(|&pid| record::check_access(pid))?;
            say(format_args!("attaching to {scope}; Ctrl-C ends the recording"));
        }
        let request = Request {
            target,
            output: destination.path.clone(),
            duration: self.duration,
            rotate: self.rotate,
            naming: self.naming.options(),
        };
        conclude(recorder(&request), |path| if self.quiet || !destination.is_file() { Ok(()) } else { summarise(path) })
    }
}

/// Gives the status to exit with after a recording, and has `present` show a profile that is whole.
///
/// The program's own failure comes before ours, so that a script sees what it would have seen.
pub fn conclude(
    recorded: Result<Outcome, Error>,
    present: impl FnOnce(&Path) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    let outcome = match recorded {
        Err(Error::Unrunnable(error)) => {
            say(&error);
            return Ok(error.status().into());
        }
        recorded => recorded?,
    };
    let status = outcome.status.unwrap_or(0) as u8;
    match outcome.profile {
        Ok(path) => present(&path).unwrap_or_else(|error| warn(format_args!("{error:#}"))),
        Err(error) => {
            say(format_args!("{error}. Recording stopped there; the program was not disturbed"));
            return Ok(status.max(1).into());
        }
    }
    Ok(status.into())
}

fn summarise(path: &Path) -> anyhow::Result<()> {
    // A pipe or a device cannot be read back.
    if path.is_file() {
        let (profile, rows) = import::open_shallow(path, &import::Options::default())?;
        summary::print(profile, rows, path);
    }
    Ok(())
}
