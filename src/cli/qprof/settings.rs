//! qprof's flags, and the variables that stand behind them.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::Parser;

use emberprof_analysis::query::label::Grain;
use emberprof_analysis::render::qprof::Layout;

/// The intervals between samples that can be asked for.
const MICROSECONDS: RangeInclusive<u64> = 10..=60_000_000;
const EVENTS: RangeInclusive<u64> = 1..=1 << 40;
const USUAL_INTERVAL: u64 = 10_000;

const WIDTHS: RangeInclusive<u64> = 1..=10_000;
const USUAL_WIDTH: u64 = 73;

/// ECMA-48's attributes for the colours of text.
const RED: u8 = 31;
const GREEN: u8 = 32;
const BLUE: u8 = 34;

/// Stands in for qprof: runs a command, then shows a flat profile of each of its processes.
///
/// Each option can also be set by the variable in brackets. A flag overrides its variable.
#[derive(Parser)]
#[command(name = "qprof", version, no_binary_name = true, args_override_self = true, max_term_width = 100)]
pub struct Flags {
    /// Sample on real time, running or blocked [QPROF_REAL]
    #[arg(short = 'r', overrides_with = "user")]
    real: bool,
    /// Sample on CPU time in user mode only [QPROF_VIRTUAL]
    #[arg(short = 'v')]
    user: bool,
    /// Microseconds, or events, from one sample to the next; 10000 by default [QPROF_INTERVAL]
    #[arg(short = 'i', value_name = "N")]
    interval: Option<OsString>,
    /// function (the default), line or instruction [QPROF_GRANULARITY]
    #[arg(short = 'g')]
    granularity: Option<OsString>,
    /// Count every place on the stack, so that a function's count includes its callees [QPROF_STACK]
    #[arg(short = 's')]
    stack: bool,
    /// Sample on an event, by perf's name for it [QPROF_HW_EVENT]
    #[arg(short = 'e')]
    event: Option<OsString>,
    /// Write the report here, not to standard error [QPROF_FILE]
    #[arg(short = 'o')]
    file: Option<OsString>,
    /// The column in which counts end; 73 by default [QPROF_NCOLS]
    #[arg(short = 'w', value_name = "N")]
    width: Option<OsString>,
    /// red, green, blue or an ECMA-48 attribute number [QPROF_COLOR]
    #[arg(short = 'c')]
    color: Option<OsString>,
    /// Has no effect, since no number of samples is too many [QPROF_BUFFER_SIZE]
    #[arg(short = 'b', value_name = "N")]
    buffer: Option<OsString>,
    /// Has no effect, since no addr2line is needed [QPROF_ADDR2LINE]
    #[arg(short = 'a', value_name = "PATH")]
    addr2line: Option<OsString>,
    /// Refused, since files for q-tools cannot be written [QDIR]
    #[arg(short = 'q')]
    q_tools: bool,
    /// The command to run, and its arguments
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

/// What samples are taken on.
#[derive(Debug, PartialEq, Eq)]
pub enum Clock {
    /// CPU time, in the kernel too where that is allowed.
    Cpu,
    User,
    Real,
    Event(String),
}

#[derive(Debug)]
pub struct Settings {
    pub clock: Clock,
    /// In microseconds, or in events.
    pub interval: u64,
    pub file: Option<PathBuf>,
    pub layout: Layout,
    /// What was asked for and has no meaning here.
    pub notes: Vec<String>,
}

/// Settings that cannot be followed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{name} is `{value}`, but must be {expected}")]
    Value { name: &'static str, value: String, expected: String },
    #[error(
        "-q is not supported, since emberprof cannot write files for q-tools; keep a profile with `emberprof record`"
    )]
    QTools,
    #[error("an event (-e) and real time (-r) cannot both be sampled; leave one out")]
    EventAndRealTime,
}

/// A setting's text, and the flag or variable that it came from.
struct Given {
    name: &'static str,
    value: OsString,
}

impl Given {
    fn text(&self) -> String {
        self.value.to_string_lossy().trim().to_lowercase()
    }

    fn refuse(&self, expected: impl Into<String>) -> Error {
        Error::Value { name: self.name, value: self.value.to_string_lossy().into_owned(), expected: expected.into() }
    }

    fn number(&self, allowed: RangeInclusive<u64>) -> Result<u64, Error> {
        let number = self.text().parse().ok().filter(|number| allowed.contains(number));
        number.ok_or_else(|| self.refuse(format!("a whole number from {} to {}", allowed.start(), allowed.end())))
    }

    fn grain(&self) -> Result<Grain, Error> {
        match &*self.text() {
            "function" => Ok(Grain::Function),
            "line" => Ok(Grain::Line),
            "instruction" => Ok(Grain::Instruction),
            _ => Err(self.refuse("function, line or instruction")),
        }
    }

    fn colour(&self) -> u8 {
        match &*self.text() {
            "red" => RED,
            "green" => GREEN,
            other => other.parse().unwrap_or(BLUE),
        }
    }
}

impl Flags {
    /// `variable` reads the environment. An empty variable counts as unset.
    pub fn resolve(&self, variable: impl Fn(&str) -> Option<OsString>) -> Result<Settings, Error> {
        let inherited = |name| variable(name).filter(|value| !value.is_empty()).map(|value| Given { name, value });
        let given = |flag: &Option<OsString>, name, variable| {
            flag.clone().map(|value| Given { name, value }).or_else(|| inherited(variable))
        };
        let is_on = |variable| inherited(variable).is_some_and(|given| given.text() != "0");
        if self.q_tools {
            return Err(Error::QTools);
        }

        let by_flag = self.real || self.user || self.event.is_some();
        let event = given(&self.event, "-e", "QPROF_HW_EVENT").filter(|given| given.name == "-e" || !by_flag);
        let clock = match (event, self.real || !by_flag && is_on("QPROF_REAL")) {
            (Some(_), true) => return Err(Error::EventAndRealTime),
            (Some(event), false) => Clock::Event(event.value.to_string_lossy().trim().to_owned()),
            (None, true) => Clock::Real,
            (None, false) if self.user || is_on("QPROF_VIRTUAL") => Clock::User,
            (None, false) => Clock::Cpu,
        };
        let allowed = if let Clock::Event(_) = clock { EVENTS } else { MICROSECONDS };
        let interval =
            given(&self.interval, "-i", "QPROF_INTERVAL").map_or(Ok(USUAL_INTERVAL), |it| it.number(allowed))?;
        let grain = given(&self.granularity, "-g", "QPROF_GRANULARITY").map_or(Ok(Grain::Function), |it| it.grain())?;
        let width = given(&self.width, "-w", "QPROF_NCOLS").map_or(Ok(USUAL_WIDTH), |it| it.number(WIDTHS))? as usize;
        let colour = given(&self.color, "-c", "QPROF_COLOR").map(|it| it.colour());
        let idle = [
            (given(&self.buffer, "-b", "QPROF_BUFFER_SIZE"), "no number of samples is too many"),
            (given(&self.addr2line, "-a", "QPROF_ADDR2LINE"), "emberprof reads debug information itself"),
            (inherited("QDIR"), "emberprof writes no files for q-tools"),
            (inherited("QPROF_ASSUME_KERNEL"), "nothing depends on the kernel's version"),
        ];
        Ok(Settings {
            clock,
            interval,
            file: given(&self.file, "-o", "QPROF_FILE").map(|it| it.value.into()),
            layout: Layout { grain, stack: self.stack || is_on("QPROF_STACK"), width, colour },
            notes: idle
                .into_iter()
                .filter_map(|(given, why)| Some(format!("{} has no effect, since {why}", given?.name)))
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(flags: &str, variables: &[(&str, &str)]) -> Result<Settings, Error> {
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        Flags::parse_from(flags.split(' ')).resolve(variable)
    }

    #[test]
    fn flags_combine_and_override_variables() {
        let variables = [("QPROF_INTERVAL", "70"), ("QPROF_GRANULARITY", " Line\r"), ("QPROF_REAL", "1"), ("QDIR", "")];
        let settings = resolve("-vs -i500 -c 43 ls -l", &variables).unwrap();
        assert_eq!((settings.clock, settings.interval, settings.notes.len()), (Clock::User, 500, 0));
        assert_eq!(settings.layout, Layout { grain: Grain::Line, stack: true, width: 73, colour: Some(43) });
        assert_eq!(resolve("ls", &variables).unwrap().clock, Clock::Real);
        assert_eq!(resolve("-r -v ls", &[]).unwrap().clock, Clock::User);
        assert_eq!(resolve("-c mauve ls", &[]).unwrap().layout.colour, Some(34));
    }

    #[test]
    fn a_refusal_names_the_flag_or_the_variable() {
        let message = |flags, variables| resolve(flags, variables).unwrap_err().to_string();
        assert_eq!(message("-i 0 ls", &[]), "-i is `0`, but must be a whole number from 10 to 60000000");
        assert!(message("ls", &[("QPROF_GRANULARITY", "page")]).starts_with("QPROF_GRANULARITY is `page`"));
        assert!(message("-q out ls", &[]).starts_with("-q is not supported"));
        assert!(message("-r -e cycles ls", &[]).contains("(-e) and real time (-r)"));
    }
}
