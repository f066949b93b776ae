//! Reading profiles: importers make one, queries select from it, and renderers and exports write the result.

pub mod explain;
pub mod export;
pub mod import;
pub mod query;
pub mod render;
