//! `uftrace record`, as a call of `emberprof trace`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{Args, FromArgMatches};

use crate::cli::filters::Filters;
use crate::cli::{trace, usage_error};
use emberprof_analysis::import::{FILE_IN_FOLDER, uftrace};
use emberprof_model::draft;
use emberprof_model::pattern::Syntax;

#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
pub struct Tracing {
    /// Record these arguments
    #[arg(short = 'A', long, value_name = "PATTERN@arg1,...")]
    argument: Vec<String>,
    /// Record these results
    #[arg(short = 'R', long, value_name = "PATTERN@retval")]
    retval: Vec<String>,
    /// Record the arguments and results that debug information describes
    #[arg(short, long)]
    auto_args: bool,
    /// Trace only these functions; with @LIBRARY, inside that library
    #[arg(short = 'P', long, value_name = "PATTERN")]
    patch: Vec<String>,
    /// Leave these functions alone
    #[arg(short = 'U', long, value_name = "PATTERN")]
    unpatch: Vec<String>,
    /// Any program is traced, whether it was built for that or not
    #[arg(long)]
    force: bool,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, help_heading = None)]
    program: Vec<OsString>,
}

impl Tracing {
    /// Records into `folder`. As with uftrace, the recording that was there is kept as `FOLDER.old`.
    pub fn record(&self, filters: &Filters, folder: &Path) -> anyhow::Result<ExitCode> {
        if !filters.caller_filter.is_empty() {
            return Err(usage_error("emberprof cannot apply `-C` as it records; give it to `replay` or `report`"));
        }
        let folder: PathBuf = folder.components().collect();
        let old = draft::old(&folder);
        let (existed, replaces) = (folder.exists(), !is_free(&folder));
        if replaces {
            for path in [&folder, &old] {
                let is_recording = uftrace::recognises(path) || holds_only_ours(path);
                ensure!(
                    is_free(path) || is_recording,
                    "{} is in the way, and is no recording; name another folder with -d",
                    path.display()
                );
            }
            let cleared = if old.exists() { fs::remove_dir_all(&old) } else { Ok(()) };
            cleared
                .and_then(|()| fs::rename(&folder, &old))
                .with_context(|| format!("cannot replace {}", old.display()))?;
        }
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let outcome = self.trace(filters, &folder);
        // A recording that never began leaves the last one where it was.
        let is_ours = replaces || !existed;
        let never_began = is_ours && fs::remove_dir(&folder).is_ok();
        if never_began && replaces {
            fs::rename(&old, &folder).with_context(|| format!("cannot restore {}", folder.display()))?;
        }
        outcome
    }

    /// Traces the program into a folder that exists.
    pub fn trace(&self, filters: &Filters, folder: &Path) -> anyhow::Result<ExitCode> {
        let lists = [
            ("filter", &filters.filter),
            ("notrace", &filters.notrace),
            ("argument", &self.argument),
            ("retval", &self.retval),
            ("patch", &self.patch),
            ("unpatch", &self.unpatch),
        ];
        let mut flags = vec!["--quiet".to_owned()];
        for (flag, list) in lists {
            flags.extend(list.iter().map(|item| format!("--{flag}={item}")));
        }
        let patched = self.patch.iter().flat_map(|patterns| patterns.split(';'));
        flags.extend(patched.filter_map(|pattern| Some(format!("--library={}", pattern.split_once('@')?.1))));
        flags.extend(filters.depth.map(|depth| format!("--depth={depth}")));
        flags.extend(filters.time_filter.map(|time| format!("--time-filter={time}ns")));
        let switches = [
            (self.auto_args, "--auto-args"),
            (filters.no_libcall, "--no-libcall"),
            (filters.syntax == Syntax::Glob, "--match=glob"),
        ];
        flags.extend(switches.into_iter().filter(|(given, _)| *given).map(|(_, flag)| flag.to_owned()));

        let output = OsString::from_iter(["--output=".as_ref(), folder.join(FILE_IN_FOLDER).as_os_str()]);
        let arguments = flags.into_iter().map(OsString::from).chain([output, "--".into()]).chain(self.program.clone());
        let command = trace::Args::augment_args(clap::Command::new("uftrace record").no_binary_name(true));
        trace::run(trace::Args::from_arg_matches(&command.try_get_matches_from(arguments)?)?)
    }
}

/// Whether nothing is at `path`, or only an empty folder.
fn is_free(path: &Path) -> bool {
    !path.exists() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

fn holds_only_ours(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|entries| entries.flatten().all(|entry| entry.file_name() == FILE_IN_FOLDER))
}
