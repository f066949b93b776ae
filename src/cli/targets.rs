//! The arguments that say what to record.

use std::ffi::OsString;
use std::path::PathBuf;

use emberprof_linux::record::{Scope, Target};

#[derive(clap::Args)]
#[group(id = "target", required = true, multiple = false)]
pub struct Targets {
    /// Attach to running processes and their children, until they end or you press Ctrl-C
    #[arg(short, long, value_name = "PID[,PID...]", value_delimiter = ',', value_parser = pid)]
    pid: Vec<u32>,
    /// Sample every process of this machine; needs CAP_PERFMON, and CAP_SYS_PTRACE for other users' stacks
    #[arg(long)]
    all: bool,
    /// Sample a cgroup and those below it, such as /sys/fs/cgroup/system.slice/redis.service; needs what --all does
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// The command to run, and its arguments
    #[arg(trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Targets {
    pub fn into_target(self) -> Target {
        match self.cgroup {
            Some(folder) => Target::Attach(Scope::Cgroup(folder)),
            None if self.all => Target::Attach(Scope::Machine),
            None if self.pid.is_empty() => Target::Launch(self.command),
            None => Target::Attach(Scope::Trees(self.pid)),
        }
    }
}

fn pid(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().map_err(|_| "give process ids with commas between them, as `pgrep -d, NAME` prints them")
}
