//! The kernel's performance monitoring units, as sysfs describes them. A hybrid processor has one for each kind of core.

use std::fs;
use std::path::{Path, PathBuf};

use crate::procfs;

pub const DEVICES: &str = "/sys/bus/event_source/devices";

pub struct Pmu {
    folder: PathBuf,
    pub name: String,
    /// What `perf_event_open` knows it by.
    pub family: u32,
    /// The processors that it belongs to, unless it belongs to all.
    pub cpus: Option<Vec<u32>>,
}

impl Pmu {
    /// Those under `devices`, by name.
    pub fn all(devices: &Path) -> Vec<Self> {
        let mut all: Vec<_> = fs::read_dir(devices).into_iter().flatten().flatten().filter_map(Self::read).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        // A machine with one kind of core may list them too.
        if all.iter().filter(|pmu| pmu.cpus.is_some()).count() < 2 {
            all.iter_mut().for_each(|pmu| pmu.cpus = None);
        }
        all
    }

    fn read(entry: fs::DirEntry) -> Option<Self> {
        let folder = entry.path();
        Some(Self {
            name: entry.file_name().into_string().ok()?,
            family: fs::read_to_string(folder.join("type")).ok()?.trim().parse().ok()?,
            cpus: fs::read_to_string(folder.join("cpus")).ok().map(|list| procfs::cpu_list(&list)),
            folder,
        })
    }

    /// The configuration that terms such as `event=0x3c` or the name of one of its events stand for.
    pub fn config(&self, terms: &[&str]) -> Result<u64, String> {
        let listed =
            |term: &&str| fs::read_to_string(self.folder.join("events").join(term)).unwrap_or(term.to_string());
        let terms: Vec<_> = terms.iter().map(listed).collect();
        terms.iter().flat_map(|terms| terms.trim().split(',')).try_fold(0, |config, term| Ok(config | self.bits(term)?))
    }

    fn bits(&self, term: &str) -> Result<u64, String> {
        let (field, value) = term.split_once('=').unwrap_or((term, "1"));
        let number = value.strip_prefix("0x").map_or(value.parse(), |digits| u64::from_str_radix(digits, 16));
        let mut value = number.map_err(|_| format!("the value of `{term}` is not a number"))?;
        if field == "config" {
            return Ok(value);
        }
        let format = fs::read_to_string(self.folder.join("format").join(field))
            .map_err(|_| format!("{} has no event or field `{field}`; see {}", self.name, self.folder.display()))?;
        let places = format.strip_prefix("config:").ok_or(format!("events with `{field}` are not supported"))?;
        let mut bits = 0;
        // The bits of a field are written as a list of processors is.
        for place in procfs::cpu_list(places) {
            bits |= (value & 1).unbounded_shl(place);
            value >>= 1;
        }
        if value == 0 { Ok(bits) } else { Err(format!("the value of `{term}` is too large")) }
    }
}
