//! What stands in for the recording commands where they do not work.

use std::ffi::OsString;
use std::process::ExitCode;

/// Refuses what needs hooks in running code.
pub fn without_hooks(what: &str) -> anyhow::Result<ExitCode> {
    if cfg!(not(target_os = "linux")) {
        return without_linux(what);
    }
    anyhow::bail!(
        "{what} patches running code, which emberprof does only on x86-64; on {}, `emberprof record` samples CPU \
         time, real time and events",
        std::env::consts::ARCH
    )
}

fn without_linux(what: &str) -> anyhow::Result<ExitCode> {
    anyhow::bail!("{what} needs Linux; record there, and the other commands read the profile here")
}

#[derive(clap::Args)]
struct Ignored {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
    _arguments: Vec<OsString>,
}

macro_rules! command {
    ($name:ident, $refusal:ident, $help:literal) => {
        pub mod $name {
            #[derive(clap::Args)]
            #[command(about = $help)]
            pub struct Args {
                #[command(flatten)]
                _ignored: super::Ignored,
            }

            pub fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
                super::$refusal(concat!("`", stringify!($name), "`"))
            }
        }
    };
}

command!(trace, without_hooks, "Record every call of a program's functions (only on Linux on x86-64)");
#[cfg(not(target_os = "linux"))]
command!(record, without_linux, "Sample a program (only on Linux)");
#[cfg(not(target_os = "linux"))]
command!(agent, without_linux, "Sample without end, into a folder (only on Linux)");
#[cfg(not(target_os = "linux"))]
command!(dump, without_linux, "Print every stack of a running program (only on Linux)");
#[cfg(not(target_os = "linux"))]
command!(doctor, without_linux, "Say what this machine allows a recorder (only on Linux)");

#[cfg(not(target_os = "linux"))]
pub mod top {
    pub use super::record::Args;

    pub fn run(_: &[super::OsString]) -> anyhow::Result<super::ExitCode> {
        super::without_linux("`top`")
    }
}

#[cfg(not(target_os = "linux"))]
pub mod qprof {
    pub fn run(_: Vec<super::OsString>) -> anyhow::Result<super::ExitCode> {
        super::without_linux("`qprof`")
    }
}
