//! `emberprof view`.

use std::env;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::Context;

use super::input::Inputs;
use super::progress::Progress;
use super::reading::Reading;
use super::say;
use super::sources::SourceArgs;
use emberprof_analysis::export::html;
use emberprof_analysis::query::sum::comparable;
use emberprof_analysis::render::overview;
use emberprof_model::Profile;

/// Open a profile in the browser
///
/// The page is one file in the temporary folder, and its path is printed. It includes source text and
/// the arguments of calls; to make a page for others, use `emberprof export -o profile.html`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    page: PageArgs,
    /// Only write the page and print its path
    #[arg(long)]
    no_open: bool,
}

/// The flags of the page, which `export` takes too.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct PageArgs {
    /// Show in the page what has changed since this earlier profile
    #[arg(long, value_name = "BEFORE")]
    pub base: Option<PathBuf>,
    /// The heading of the page or graph [default: the profiled command]
    #[arg(long)]
    title: Option<String>,
    #[command(flatten)]
    pub sources: SourceArgs,
}

/// What can hold private text, and so goes into a page only if asked for.
#[derive(Clone, Copy)]
pub(super) struct Private {
    pub source: bool,
    pub values: bool,
}

impl PageArgs {
    pub fn title(&self, profile: &Profile, inputs: &Inputs) -> String {
        let file_name = || Some(inputs.files.first()?.file_name()?.to_string_lossy().into_owned());
        self.title.clone().or_else(|| overview::command(profile)).or_else(file_name).unwrap_or_default()
    }

    /// Reads the profiles and makes their page.
    pub fn page(&self, inputs: &Inputs, private: Private) -> anyhow::Result<html::Page> {
        let exact_times = self.base.is_none() && inputs.files.len() == 1;
        let profile =
            &Inputs { reading: Reading { exact_times, ..inputs.reading.clone() }, ..inputs.clone() }.load()?;
        let load_base = |path: &PathBuf| {
            let base = inputs.load_other(path)?;
            comparable(&base.run, &profile.run).with_context(|| format!("cannot compare with {}", path.display()))?;
            anyhow::Ok(base)
        };
        let base = self.base.as_ref().map(load_base).transpose()?;
        let options = html::Options {
            title: &self.title(profile, inputs),
            base: base.as_ref(),
            selection: inputs.reading.selection(&profile.run),
            sources: private.source.then(|| self.sources.paths()),
            values: private.values,
            limits: html::Limits::default(),
        };
        let _progress = Progress::start("making the page");
        html::Page::new(profile, &options).context("cannot read the calls of the trace")
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let page = args.page.page(&args.inputs, Private { source: true, values: true })?;
    let path = save(&page).with_context(|| {
        format!("cannot write the page in {}; set TMPDIR to another folder", env::temp_dir().display())
    })?;
    writeln!(io::stdout(), "{}", path.display())?;
    if !args.no_open && !open_in_browser(&path) {
        say("found no browser; open that file in one, or set BROWSER");
    }
    Ok(ExitCode::SUCCESS)
}

/// The file has to outlive this process, and only its owner can read it.
fn save(page: &html::Page) -> io::Result<PathBuf> {
    let mut out = BufWriter::new(tempfile::Builder::new().prefix("emberprof-").suffix(".html").tempfile()?);
    page.write(&mut out)?;
    Ok(out.into_inner()?.keep()?.1)
}

/// Starts the first of the commands in `BROWSER` that exists, or else the desktop's browser, and does not wait for it.
fn open_in_browser(page: &Path) -> bool {
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var(name).is_ok_and(|it| !it.is_empty()));
    let chosen = env::var("BROWSER").unwrap_or_default();
    let commands = chosen.split(':').chain(has_desktop.then_some("xdg-open"));
    commands.filter_map(shlex::split).any(|words| {
        let Some((program, arguments)) = words.split_first() else { return false };
        let mut command = Command::new(program);
        command.args(arguments.iter().map(|word| word.replace("%s", &page.to_string_lossy())));
        if !arguments.iter().any(|word| word.contains("%s")) {
            command.arg(page);
        }
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
    })
}
