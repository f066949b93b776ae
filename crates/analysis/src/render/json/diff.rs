//! `diff --json`.

use serde::Serialize;

use super::Subject;
use crate::query::diff::{Change, Diff};
use emberprof_model::Unit;

#[derive(Serialize)]
pub struct Comparison<'a> {
    unit: Unit,
    normalized: bool,
    measured: bool,
    runs: [usize; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    failures: Option<&'a [String]>,
    #[serde(flatten)]
    whole: Figures,
    functions: Vec<ChangedRow<'a>>,
}

#[derive(Serialize)]
struct ChangedRow<'a> {
    #[serde(flatten)]
    subject: Subject<'a>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Figures {
    before: u64,
    after: u64,
    change: i64,
    noise: bool,
    smallest_change: u64,
}

impl From<&Change> for Figures {
    fn from(change: &Change) -> Self {
        Self {
            before: change.before,
            after: change.after,
            change: change.growth.round() as i64,
            noise: change.is_noise(),
            smallest_change: change.noise.round() as u64,
        }
    }
}

impl<'a> Comparison<'a> {
    /// The whole, and the first `shown` rows. `failures` are those of the gate, if there was one.
    pub fn new(diff: &'a Diff, shown: usize, failures: Option<&'a [String]>) -> Self {
        let row = |change: &'a Change| ChangedRow { subject: (&change.label).into(), figures: change.into() };
        Self {
            unit: diff.unit,
            normalized: diff.normalised,
            measured: diff.measured,
            runs: diff.runs,
            failures,
            whole: (&diff.whole).into(),
            functions: diff.rows.iter().take(shown).map(row).collect(),
        }
    }
}
