//! mlprof's command line, which clap cannot express: long options with one dash, and none after the executable.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};

use crate::cli::warn;
use emberprof_analysis::query::graph::Choice;
use emberprof_analysis::query::keep::{Expression, Share, leading_expression, leading_percentage};

pub const USAGE: &str = "\
usage: mlprof [OPTION VALUE]... EXECUTABLE [mlmon.out | emberprof.data]...
  -call-graph FILE    also write the call graph, for Graphviz
  -graph-title TEXT   its title
  -gray BOOL          colour its nodes by their share of stacks (false)
  -keep EXPRESSION    the functions to show (all)
  -long-name BOOL     show names with their qualifiers (true)
  -mlmon FILE         also sum the files that FILE lists
  -raw BOOL           show counts beside percentages (false)
  -show-line BOOL     show where functions are defined (false)
  -split REGEX        show each copy of the matching functions
  -thresh PERCENT     the same as -keep '(thresh PERCENT)'
  -tolerant BOOL      skip broken files with a warning (false)";

#[derive(Debug, Default)]
pub struct Options {
    pub call_graph: Option<PathBuf>,
    pub graph_title: Option<String>,
    pub gray: bool,
    pub choice: Choice,
    pub short_names: bool,
    pub lists: Vec<PathBuf>,
    pub raw: bool,
    pub show_line: bool,
    pub tolerant: bool,
    pub program: PathBuf,
    pub files: Vec<PathBuf>,
}

impl Options {
    pub fn parse(arguments: Vec<OsString>) -> anyhow::Result<Self> {
        let mut options = Self::default();
        let mut arguments = arguments.into_iter().peekable();
        while let Some(name) = arguments.next_if(|argument| argument.as_encoded_bytes().starts_with(b"-")) {
            options.set(&name.to_string_lossy(), arguments.next())?;
        }
        options.program = arguments.next().ok_or_else(|| anyhow!("name the profiled executable\n{USAGE}"))?.into();
        options.files = arguments.map(PathBuf::from).collect();
        Ok(options)
    }

    fn set(&mut self, name: &str, value: Option<OsString>) -> anyhow::Result<()> {
        let given = || value.clone().ok_or_else(|| anyhow!("{name} needs a value\n{USAGE}"));
        let text = || given().map(|value| value.to_string_lossy().into_owned());
        let bad = || format!("bad value for {name}");
        // mlprof reads the start of a value and ignores the rest, which scripts may rely on.
        let ignore = |rest: &str| {
            if !rest.trim().is_empty() {
                warn(format_args!("ignoring `{rest}` after the value of {name}"));
            }
        };
        let boolean = || {
            let text = text()?;
            let (value, rest) = ([true, false].into_iter())
                .find_map(|value| Some((value, text.trim_start().strip_prefix(&value.to_string())?)))
                .ok_or_else(|| anyhow!("{name} takes true or false, not `{text}`"))?;
            ignore(rest);
            anyhow::Ok(value)
        };
        match name {
            "-call-graph" => self.call_graph = Some(given()?.into()),
            "-graph-title" => self.graph_title = Some(text()?),
            "-gray" => self.gray = boolean()?,
            "-long-name" => self.short_names = !boolean()?,
            "-mlmon" => self.lists.push(given()?.into()),
            "-raw" => self.raw = boolean()?,
            "-show-line" => self.show_line = boolean()?,
            "-split" => self.choice.split.push(text()?.parse().with_context(bad)?),
            "-tolerant" => self.tolerant = boolean()?,
            "-keep" => {
                let text = text()?;
                let (expression, rest) = leading_expression(&text).with_context(bad)?;
                ignore(rest);
                self.choice.keep = Some(expression);
            }
            "-thresh" => {
                let text = text()?;
                let (least, rest) = leading_percentage(&text)
                    .ok_or_else(|| anyhow!("-thresh takes a percentage from 0 to 100, not `{text}`"))?;
                ignore(rest);
                self.choice.keep = Some(Expression::AtLeast(Share::Own, least));
            }
            _ => bail!("mlprof has no option {name}\n{USAGE}"),
        }
        Ok(())
    }
}
