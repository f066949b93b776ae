//! The machine-readable forms of `report`, `info` and `diff`. A field that does not apply is left out.

mod diff;
mod info;
mod report;

use serde::Serialize;

pub use self::diff::Comparison;
pub use self::info::Info;
pub use self::report::Report;
use crate::query::label::Label;

/// What a row stands for.
#[derive(Serialize)]
struct Subject<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    library: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    #[serde(skip_serializing_if = "is_false")]
    inlined: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined_in: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
}

impl<'a> From<&'a Label> for Subject<'a> {
    fn from(label: &'a Label) -> Self {
        Self {
            name: &label.name,
            library: &label.library,
            file: label.file.as_deref(),
            line: label.line,
            address: label.address.map(|address| format!("{address:#x}")),
            inlined: label.inlined,
            inlined_in: label.host.as_deref(),
            pid: label.pid,
        }
    }
}

fn is_false(flag: &bool) -> bool {
    !flag
}
