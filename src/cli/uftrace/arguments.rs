//! Reads uftrace's command line, with the options that files add to it, and those that have no meaning here.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Context;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches, ValueEnum};

use super::script::Script;
use super::{Cli, Command};
use crate::cli::usage_error;
use emberprof_model::text;

/// The options that tune uftrace's own library and recorder. A `=` marks one that takes a value.
const IDLE: &str = "libmcount-path= libmcount-single -b,buffer= num-thread= rt-prio= no-pltbind force no-pager \
                    -e,estimate-return -v,verbose debug debug-domain= logfile=";

/// The options that stay out, each group with what to do instead.
const REFUSED: [(&str, &str); 5] = [
    (
        "-k,kernel -K,kernel-depth= kernel-buffer= kernel-full kernel-only kernel-skip-out",
        "it does not trace the kernel, though `emberprof record --kernel` samples it",
    ),
    ("host= port= run-cmd=", "it sends no trace over the network; record here, and copy the folder"),
    ("-E,event= Event= list-event -W,watch=", "its only events are the scheduler's"),
    ("-g,agent -p,pid=", "`emberprof trace -p PID` attaches to a running program without an agent"),
    ("keep-pid", "start the program yourself, and attach with `emberprof trace -p PID`"),
];

fn declare(option: &'static str) -> Arg {
    let (short, long) = option.split_once(',').unwrap_or(("", option));
    let name = long.trim_end_matches('=');
    let action = if long.ends_with('=') { ArgAction::Set } else { ArgAction::SetTrue };
    Arg::new(name).long(name).short(short.chars().nth(1)).action(action).hide(true)
}

pub fn parse(mut arguments: Vec<OsString>) -> anyhow::Result<(Command, Cli)> {
    let named = match arguments.first().map_or(Some("--usage"), |first| first.to_str()) {
        Some("recv") => {
            return Err(usage_error("emberprof does not have uftrace's command `recv`; copy the recording's folder"));
        }
        Some("--usage") => {
            arguments = vec!["--help".into()];
            None
        }
        first => first.and_then(|first| Command::from_str(first, false).ok()),
    };
    arguments.drain(..usize::from(named.is_some()));
    let mut command = named.unwrap_or(Command::Live);
    let mut cli = parse_options(command, &arguments)?;
    for file in std::mem::take(&mut cli.opt_file) {
        let mut words = words_of(&file)?;
        // A file can hold a whole command line.
        if let Some(first) = words.first().and_then(|first| Command::from_str(first.to_str()?, false).ok()) {
            command = named.unwrap_or(first);
            words.remove(0);
        }
        match parse_options(command, &words)?.program.is_empty() {
            true => _ = arguments.splice(..0, words),
            false if cli.program.is_empty() => arguments.extend(words),
            false => return Err(usage_error(format_args!("{} names a program too; name only one", file.display()))),
        }
        cli = parse_options(command, &arguments)?;
    }
    if let Some(script) =
        cli.script.as_deref().filter(|_| cli.record || matches!(command, Command::Record | Command::Live))
    {
        arguments.splice(..0, Script::open(script)?.options()?);
        cli = parse_options(command, &arguments)?;
    }
    Ok((command, cli))
}

fn parse_options(command: Command, arguments: &[OsString]) -> anyhow::Result<Cli> {
    let refused =
        || REFUSED.iter().flat_map(|(options, why)| options.split_whitespace().map(move |it| (declare(it), why)));
    // All that follows a program's name is its own. A function's name is no such end.
    let runs = matches!(command, Command::Record | Command::Live | Command::Script)
        || arguments.iter().any(|argument| argument == "--record");
    let parser = Cli::command()
        .mut_arg("program", |program| program.trailing_var_arg(runs))
        .args(IDLE.split_whitespace().map(declare).chain(refused().map(|(option, _)| option)));
    let matches = parser.try_get_matches_from([OsString::from("uftrace")].iter().chain(arguments))?;
    let is_given =
        |option: &Arg| matches.value_source(option.get_id().as_str()) == Some(clap::parser::ValueSource::CommandLine);
    if let Some((option, why)) = refused().find(|(option, _)| is_given(option)) {
        let short = option.get_short().map(|short| format!("`-{short}` or ")).unwrap_or_default();
        return Err(usage_error(format_args!(
            "emberprof does not have uftrace's {short}`--{}`: {why}",
            option.get_id()
        )));
    }
    let mut cli = Cli::from_arg_matches(&matches)?;
    cli.tracing.positions = ["patch", "unpatch"].map(|option| positions(&matches, option));
    Ok(cli)
}

fn positions(matches: &ArgMatches, option: &str) -> Vec<usize> {
    matches.indices_of(option).into_iter().flatten().collect()
}

/// The words of a file as a shell would split them, without its comments.
fn words_of(file: &Path) -> anyhow::Result<Vec<OsString>> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read the options in {}", file.display()))?;
    split(&Vec::from_iter(text::decode(&bytes).lines()).join("\n"), file)
}

pub fn split(text: &str, file: &Path) -> anyhow::Result<Vec<OsString>> {
    let unclosed = || usage_error(format_args!("the options in {} have a quote that is not closed", file.display()));
    Ok(shlex::split(text).ok_or_else(unclosed)?.into_iter().map(OsString::from).collect())
}
