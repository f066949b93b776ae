//! `diff --json`.

use serde::Serialize;

use super::Subject;
use crate::query::diff::{Change, Diff};
use emberprof_model::Unit;

#[derive(Serialize)]
pub struct Comparison<'a> {
    unit: Unit,
    normalized: bool,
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
}

impl From<&Change> for Figures {
    fn from(change: &Change) -> Self {
        Self {
            before: change.before,
            after: change.after,
            change: change.growth.round() as i64,
            noise: change.is_noise(),
        }
    }
}

impl<'a> Comparison<'a> {
    /// The whole, and the first `shown` rows.
    pub fn new(diff: &'a Diff, shown: usize) -> Self {
        let row = |change: &'a Change| ChangedRow { subject: (&change.label).into(), figures: change.into() };
        Self {
            unit: diff.unit,
            normalized: diff.normalised,
            whole: (&diff.whole).into(),
            functions: diff.rows.iter().take(shown).map(row).collect(),
        }
    }
}
