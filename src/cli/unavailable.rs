//! What stands in for the recording commands where there is no Linux.

use std::ffi::OsString;
use std::process::ExitCode;

pub fn without_linux(what: &str) -> anyhow::Result<ExitCode> {
    anyhow::bail!("{what} needs Linux; record there, and the other commands read the profile here")
}

#[derive(clap::Args)]
struct Ignored {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
    _arguments: Vec<OsString>,
}

macro_rules! command {
    ($name:ident, $help:literal) => {
        pub mod $name {
            #[derive(clap::Args)]
            #[command(about = $help)]
            pub struct Args {
                #[command(flatten)]
                _ignored: super::Ignored,
            }

            pub fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
                super::without_linux(concat!("`", stringify!($name), "`"))
            }
        }
    };
}

command!(trace, "Record every call of a program's functions (only on Linux)");
command!(record, "Sample a program (only on Linux)");
command!(agent, "Sample without end, into a folder (only on Linux)");
command!(dump, "Print every stack of a running program (only on Linux)");
command!(doctor, "Say what this machine allows a recorder (only on Linux)");

pub mod top {
    pub use super::record::Args;

    pub fn run(_: &[super::OsString]) -> anyhow::Result<super::ExitCode> {
        super::without_linux("`top`")
    }
}

pub mod qprof {
    pub fn run(_: Vec<super::OsString>) -> anyhow::Result<super::ExitCode> {
        super::without_linux("`qprof`")
    }
}
