//! The flags that say where source files are.

use std::path::PathBuf;

use emberprof_symbols::SourcePaths;

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
pub struct SourceArgs {
    /// Look for source files under this folder too
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Look for source files that were under FROM under TO
    #[arg(long, value_name = "FROM=TO", value_parser = path_map)]
    source_map: Vec<(PathBuf, PathBuf)>,
}

impl SourceArgs {
    pub fn paths(&self) -> SourcePaths {
        SourcePaths { maps: self.source_map.clone(), folders: self.source_dir.clone() }
    }

    pub fn are_given(&self) -> bool {
        !self.source_dir.is_empty() || !self.source_map.is_empty()
    }
}

fn path_map(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let (from, to) = text.split_once('=').ok_or("write it as FROM=TO, such as /build/src=.")?;
    Ok((from.into(), to.into()))
}
