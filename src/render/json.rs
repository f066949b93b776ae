//! The machine-readable forms of reports.

use serde_json::{Value, json};

use crate::model::{Mode, Profile};
use crate::query::facts::Facts;
use crate::query::rows::Row;

pub fn report(profile: &Profile, rows: &[Row]) -> Value {
    let row = |row: &Row| {
        let mut value = json!({"name": row.label.name, "self": row.own.weight, "total": row.total.weight});
        if profile.run.mode == Mode::Trace {
            value["calls"] = row.own.count.into();
        }
        value
    };
    json!({"unit": profile.run.unit, "total": profile.total(), "functions": rows.iter().map(row).collect::<Value>()})
}

pub fn info(profile: &Profile, facts: &Facts) -> Value {
    json!({"samples": facts.total.count, "complete": facts.complete(), "lost": profile.run.lost})
}
