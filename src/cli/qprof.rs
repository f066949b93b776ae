//! `emberprof qprof`.

use std::ffi::OsString;
use std::process::ExitCode;

/// Runs the front end on the arguments after its name.
pub fn run(_: Vec<OsString>) -> anyhow::Result<ExitCode> {
    anyhow::bail!("not built yet")
}
