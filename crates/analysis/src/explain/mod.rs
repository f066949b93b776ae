//! Says in a few sentences what a profile shows. A finding states what was measured, and never guesses at a cause.

mod builds;
mod code;
mod memory;
mod runtime;
mod study;
#[cfg(test)]
mod tests;
mod threads;
mod waits;

use serde::Serialize;

use self::study::Study;
use crate::import::mlmon::general;
use crate::query::graph::Choice;
use crate::query::label::Grain;
use crate::query::rows::Row;
use emberprof_model::{FunctionId, Mode, Profile};

/// How many findings a closing summary and a page open with.
pub const LEADING: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    FewSamples,
    Hot,
    Lock,
    Wait,
    Queued,
    Throttled,
    Serial,
    Gc,
    WarmUp,
    Kernel,
    ScalarLoop,
    Growth,
    Plateau,
    Process,
    Chain,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: Kind,
    /// The code to look at, if it is about code.
    pub function: Option<FunctionId>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The first share that its text gives, from 0 to 1.
    pub share: f64,
    /// Names from the profile are between backquotes, and may hold any character.
    pub text: String,
    /// The arguments of the command that shows the evidence, without the profile's name.
    pub evidence: Vec<String>,
    /// Its share of what the program's author can change, weighed by how directly its kind says what to change.
    importance: f64,
}

impl Finding {
    fn new(kind: Kind, share: f64, text: String, evidence: &[&str]) -> Self {
        let evidence = evidence.iter().map(|&word| word.to_owned()).collect();
        Self { kind, function: None, file: None, line: None, share, text, evidence, importance: share }
    }

    fn ranked(self, importance: f64) -> Self {
        Self { importance, ..self }
    }
}

/// The findings, most important first. `rows` are those that [`crate::import::open_shallow`] gave.
pub fn explain(profile: &Profile, rows: Option<&[Row]>) -> Vec<Finding> {
    let mut findings = match rows {
        Some(rows) => code::hot_rows(profile, rows),
        None if profile.run.mode == Mode::Trace || !general::has_stacks(profile) => {
            code::hot_rows(profile, &general::rows(profile, Grain::Function, &Choice::default()))
        }
        None => {
            let study = Study::of(profile);
            let finders: [fn(&Study) -> Vec<Finding>; 12] = [
                code::few_samples,
                code::hot,
                code::scalar_loops,
                waits::locks,
                waits::waits,
                waits::queued,
                threads::serial,
                runtime::collection,
                runtime::warm_up,
                runtime::kernel,
                memory::growth,
                builds::processes,
            ];
            finders.iter().flat_map(|find| find(&study)).collect()
        }
    };
    findings.sort_by(|a, b| b.importance.total_cmp(&a.importance));
    findings
}
