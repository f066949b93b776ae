//! `emberprof top`: `record` runs as a child, and the explorer follows the file that it appends to.
//!
//! So `top` takes whatever `record` takes, and the recorder shares no signals, threads or crashes with the explorer.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Args as _;
use clap::parser::ValueSource;
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::tui::status_of_signal;
use super::{record, say, usage_error};
use crate::tui::{self, Ending, News, Options};
use emberprof_model::store;

/// How often the file is looked at.
const INTERVAL: Duration = Duration::from_millis(100);
/// After reading the file, the explorer rests this many times as long as that took.
const REST: u32 = 10;
/// How long the recorder may take to end before the user is told why.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(about = "Watch a program live in the terminal, with the flags of `record`", long_about = None)]
#[command(mut_arg("output", |output| output.help("Keep the recording in this file").hide_default_value(true)))]
#[command(mut_arg("quiet", |quiet| quiet.hide(true)), mut_arg("rotate", |rotate| rotate.hide(true)))]
#[command(after_help = "Press ? for the keys: p pauses, S saves and q quits.

Examples:
  emberprof top -p 4242
  emberprof top --wall -- ./server --port 8080")]
pub struct Args {
    #[command(flatten)]
    _record: record::Args,
}

/// `arguments` are those after `top`, and have been parsed as [`Args`].
pub fn run(arguments: &[OsString]) -> anyhow::Result<ExitCode> {
    let parser = record::Args::augment_args(clap::Command::new("top").no_binary_name(true));
    let flags = parser.try_get_matches_from(arguments)?;
    let is_given = |flag| flags.value_source(flag) == Some(ValueSource::CommandLine);
    if is_given("rotate") {
        return Err(usage_error("top shows one recording, so it does not take --rotate"));
    }
    tui::check_terminal().map_err(usage_error)?;
    let folder = tempfile::Builder::new()
        .prefix("emberprof-top-")
        .tempdir()
        .context("cannot make a temporary folder; set TMPDIR")?;
    let kept = flags.get_one::<PathBuf>("output").filter(|_| is_given("output"));
    let path = kept.cloned().unwrap_or_else(|| folder.path().join("recording"));
    let stale = stamp(&path);

    let mut command = Command::new(std::env::current_exe()?);
    command.arg("record").args((!is_given("quiet")).then_some("--quiet"));
    if kept.is_none() {
        command.arg("--output").arg(&path);
    }
    // The screen is the explorer's, so what the program writes to it waits until the end.
    let mut output = tempfile::tempfile_in(&folder)?;
    command.args(arguments).stdout(output.try_clone()?);
    if io::stderr().is_terminal() {
        command.stderr(output.try_clone()?);
    }
    if io::stdin().is_terminal() {
        command.stdin(Stdio::null());
    }
    if !is_given("command") {
        end_with_parent(&mut command);
    }
    let mut recorder = command.process_group(0).spawn().context("cannot start the recorder")?;
    let group = Pid::from_child(&recorder);

    let (tell_exit, exited) = mpsc::channel::<()>();
    let (tell_status, status) = mpsc::channel();
    thread::spawn(move || {
        let _ = tell_status.send(recorder.wait());
        drop(tell_exit);
    });
    let (tell, news) = mpsc::sync_channel(1);
    thread::spawn(move || follow(&path, stale, &exited, &tell));

    let ending = tui::follow(&news, Options::default());
    drop(news);
    let own_status = status.try_recv().ok();
    if own_status.is_none() {
        interrupt(group, &status)?;
    }
    replay(&mut output)?;
    Ok(match (ending.context("cannot use the terminal")?, own_status.transpose()?) {
        (Ending::Signal(signal), _) => status_of_signal(signal),
        (_, Some(status)) => {
            status.signal().map_or_else(|| (status.code().unwrap_or(1) as u8).into(), status_of_signal)
        }
        (_, None) => ExitCode::SUCCESS,
    })
}

/// A recorder that has attached would otherwise go on for good if the explorer were killed.
#[allow(unsafe_code)]
fn end_with_parent(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
}

/// What changes when a file is appended to or replaced.
fn stamp(path: &Path) -> Option<(u64, std::time::SystemTime)> {
    let facts = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((facts.len(), facts.modified().ok()?))
}

/// Sends each new state of the file, until `exited` is closed or nobody listens.
fn follow(path: &Path, mut seen: Option<(u64, std::time::SystemTime)>, exited: &Receiver<()>, news: &SyncSender<News>) {
    let mut rest = INTERVAL;
    let mut has_profile = false;
    loop {
        let has_ended = exited.recv_timeout(rest) == Err(RecvTimeoutError::Disconnected);
        let began = Instant::now();
        let now = stamp(path);
        if now != std::mem::replace(&mut seen, now)
            && let Some(mut profile) = fs::read(path).ok().and_then(|bytes| store::read(bytes).ok())
        {
            // A file that is still written has no end yet.
            profile.warnings.retain(|_| has_ended);
            has_profile = true;
            if news.send(News::Profile(Box::new(profile))).is_err() {
                return;
            }
        }
        if has_ended {
            let _ = news.send(if has_profile { News::Ended } else { News::Failed });
            return;
        }
        rest = INTERVAL.max(began.elapsed() * REST);
    }
}

/// Does to the recorder and a program that it launched what Ctrl-C would, and passes on signals until they end.
fn interrupt(group: Pid, status: &Receiver<io::Result<ExitStatus>>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    // They may have ended meanwhile.
    let pass_on = |signal| _ = kill_process_group(group, signal);
    pass_on(Signal::INT);
    let mut impatient_at = Some(Instant::now() + PATIENCE);
    while matches!(status.recv_timeout(INTERVAL), Err(RecvTimeoutError::Timeout)) {
        signals.pending().filter_map(Signal::from_named_raw).for_each(pass_on);
        if impatient_at.take_if(|moment| *moment < Instant::now()).is_some() {
            say("waiting for the recording to end; Ctrl-C and Ctrl-\\ are passed on to it");
        }
    }
    Ok(())
}

fn replay(output: &mut File) -> io::Result<()> {
    output.rewind()?;
    io::copy(output, &mut io::stdout()).map(drop)
}
