//! Tells what would name the code that a profile could not name.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::keep::Symbolizers;
use crate::binary::{Binary, Unopened};
use emberprof_model::{Builder, FrameId};

/// Less of the weight than this is not worth installing a package for.
const NOTABLE_PERCENT: f64 = 5.0;
const DPKG_LISTS: &str = "/var/lib/dpkg/info";

/// Adds a note for each binary that has a notable share of the weight in code with no name.
pub(super) fn missing_names(builder: &mut Builder, symbolizers: &Symbolizers, leaves: &[(FrameId, u64)]) {
    let total: f64 = leaves.iter().map(|&(_, weight)| weight as f64).sum();
    let mut nameless = BTreeMap::<_, f64>::new();
    for &(frame, weight) in leaves {
        let frame = &builder.profile.frames[frame];
        let name = frame.places.last().map(|place| &builder.profile.functions[place.function].name);
        if name.is_none_or(|name| name.contains("+0x")) {
            *nameless.entry(frame.object).or_default() += 100.0 * weight as f64 / total;
        }
    }
    for (object, percent) in nameless.into_iter().filter(|&(_, percent)| percent >= NOTABLE_PERCENT) {
        if let Some(binary) = symbolizers.get(&object).map(|symbolizer| symbolizer.binary())
            && let Some(remedy) = remedy(binary)
        {
            builder.note(format!(
                "{percent:.0}% of the weight is in code of {} that has no name; {remedy}",
                binary.name()
            ));
        }
    }
}

fn remedy(binary: &Binary) -> Option<String> {
    // The vDSO has no file, and nothing can be installed for it.
    if !binary.path().is_absolute() && binary.name().starts_with('[') {
        return None;
    }
    if let Some(why) = binary.unopened() {
        let remedy = match why {
            Unopened::Deleted => {
                "its file was deleted or replaced, so keep the file while the program runs, or name the folder of its \
                 debug file in EMBERPROF_DEBUG_DIRS"
            }
            Unopened::Denied => "its file may not be read, so give this user permission to read it",
            Unopened::NoDescriptors => "no more files could be opened, so raise `ulimit -Hn`",
        };
        return Some(remedy.to_owned());
    }
    Some(match debian_package(binary.path()).as_deref() {
        Some("libc6") => "install libc6-dbg, or record with --debuginfod".to_owned(),
        Some(package) => format!("install {package}-dbgsym, or record with --debuginfod"),
        None if binary.path().starts_with("/usr") && Path::new("/var/lib/rpm").exists() => {
            "install its debuginfo package, or record with --debuginfod".to_owned()
        }
        None if binary.name().starts_with("ld-musl") => "install musl-dbg".to_owned(),
        None if crate::ghc::has_llvm_code(binary) => {
            "GHC names only exported functions when it uses LLVM, so export more, or build with -fasm -g".to_owned()
        }
        None if binary.has_symbol_table() => "build it with -g".to_owned(),
        None => "profile a build that is not stripped, or name the folder of its debug file in EMBERPROF_DEBUG_DIRS"
            .to_owned(),
    })
}

/// The installed package that owns `path`. Lists give `/lib/x` for a file that is now `/usr/lib/x`.
fn debian_package(path: &Path) -> Option<String> {
    let path = path.to_str()?;
    let short = path.strip_prefix("/usr").unwrap_or(path);
    if !["/lib", "/bin/", "/sbin/", "/games/", "/opt/"].iter().any(|folder| short.starts_with(folder)) {
        return None;
    }
    fs::read_dir(DPKG_LISTS).ok()?.flatten().find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let package = name.strip_suffix(".list")?.split(':').next()?;
        let list = fs::read_to_string(entry.path()).ok()?;
        let owns = list.contains(short) && list.lines().any(|line| line.strip_prefix("/usr").unwrap_or(line) == short);
        owns.then(|| package.to_owned())
    })
}
