//! The flags that say where names and binaries are found.

use std::path::PathBuf;

use emberprof_analysis::import::perf;
use emberprof_symbols::SymbolizerOptions;

#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Naming {
    /// Download missing debug files, from this server or else from those in DEBUGINFOD_URLS
    #[arg(long, value_name = "URL", num_args = 0..=1, require_equals = true, default_missing_value = "", value_parser = servers)]
    debuginfod: Option<std::vec::Vec<String>>,
}

impl Naming {
    pub fn options(&self) -> SymbolizerOptions {
        SymbolizerOptions { debuginfod: self.debuginfod.clone() }
    }
}

fn servers(given: &str) -> Result<Vec<String>, &'static str> {
    let list = if given.is_empty() { std::env::var("DEBUGINFOD_URLS").unwrap_or_default() } else { given.to_owned() };
    // The variable can also hold words such as `ima:enforcing`.
    let servers: Vec<_> = list.split_whitespace().filter(|word| word.contains("://")).map(str::to_owned).collect();
    if servers.is_empty() {
        Err("name a server, as in --debuginfod=https://debuginfod.debian.net")
    } else {
        Ok(servers)
    }
}

const HEADING: &str = "Other tools' files";

#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
pub struct PerfData {
    /// The event to show, if several were recorded [default: the first]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    event: Option<String>,
    /// Look for binaries under this copy of the recorded machine's files
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    symfs: Option<PathBuf>,
    /// Name kernel frames from this copy of the recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    kallsyms: Option<PathBuf>,
    #[arg(skip)]
    pub naming: Naming,
}

impl PerfData {
    pub fn options(&self) -> perf::Options {
        let Self { event, symfs, kallsyms, naming } = self.clone();
        perf::Options { event, symfs, kallsyms, naming: naming.options() }
    }
}
