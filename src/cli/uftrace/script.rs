//! `uftrace script`: runs a Python script's callbacks on the calls, in an interpreter of its own.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::json;

use super::analysis::Shown;
use super::arguments::split;
use crate::cli::usage_error;
use emberprof_analysis::render::uftrace::script;
use emberprof_model::pattern::Syntax;
use emberprof_model::text;

/// It loads the script, and reads the events from its standard input.
const HOST: &str = include_str!("script_host.py");

pub struct Script {
    path: PathBuf,
    text: String,
}

impl Script {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("py") => {}
            Some("lua") => {
                return Err(usage_error("emberprof does not run uftrace's Lua scripts, only those in Python"));
            }
            _ => return Err(usage_error(format_args!("{} is no script; the name of one ends in .py", path.display()))),
        }
        let bytes = std::fs::read(path).with_context(|| format!("cannot read the script {}", path.display()))?;
        Ok(Self { path: path.to_owned(), text: text::decode(&bytes).into_owned() })
    }

    /// The options that it wants its program recorded with.
    pub fn options(&self) -> anyhow::Result<Vec<OsString>> {
        let comments = self.text.lines().filter_map(|line| line.trim_start().strip_prefix('#'));
        let options = comments.filter_map(|comment| Some(comment.split_once("uftrace-option:")?.1));
        split(&Vec::from_iter(options).join(" "), &self.path)
    }

    pub fn run(
        &self,
        shown: &Shown,
        is_recording: bool,
        command: &[OsString],
        with_values: bool,
    ) -> anyhow::Result<()> {
        let syntax = if shown.analysis.filters.syntax == Syntax::Glob { "glob" } else { "regex" };
        let mut python = Command::new("python3");
        python.args(["-B", "-c", HOST, syntax]).arg(&self.path).stdin(Stdio::piped());
        let mut python = python.spawn().context("cannot start python3, which runs scripts; install it")?;
        let feed = |pipe| {
            let mut out = BufWriter::with_capacity(64 << 10, pipe);
            let words = Vec::from_iter(command.iter().map(|word| word.to_string_lossy()));
            let version = concat!("v0.13 ( emberprof ", env!("CARGO_PKG_VERSION"), " python3 )");
            writeln!(out, "{}", json!(["begin", { "record": is_recording, "version": version, "cmds": words }]))?;
            script::events(&shown.calls, &shown.names, with_values, &mut out)?;
            out.flush()
        };
        // A script may end the interpreter when it has seen enough.
        let fed = python.stdin.take().map_or(Ok(()), feed).or_else(|error: io::Error| match error.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(error),
        });
        ensure!(python.wait()?.success(), "the script {} has failed", self.path.display());
        Ok(fed?)
    }
}
