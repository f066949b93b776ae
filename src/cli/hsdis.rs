//! `emberprof hsdis`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, bail, ensure};

use super::output::write_file;
use super::say;
use emberprof_model::Arch;
use emberprof_model::draft::old;
use emberprof_symbols::binary::Binary;

/// What `build.rs` made of `hsdis/`.
const PLUG_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hsdis.so"));
/// Every version of our plug-in has these words in its help.
const SIGNATURE: &[u8] = b"emberprof's hsdis";
/// Every user of the JDK loads it.
const READABLE_BY_ALL: u32 = 0o644;
const NAME: &str = "hsdis-amd64.so";
/// Where `libjvm.so` is under a JDK's home: from JDK 9 on, and before.
const VM_FOLDERS: [&str; 3] = ["lib/server", "jre/lib/amd64/server", "lib/amd64/server"];

/// Manage the disassembler plug-in that -XX:+PrintAssembly, JITWatch and JMH's perfasm need
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Put the plug-in into a JDK
    Install {
        #[command(flatten)]
        place: Place,
        /// Replace another hsdis, which is kept with .old after its name
        #[arg(long)]
        force: bool,
    },
    /// Take the plug-in out again
    Uninstall {
        #[command(flatten)]
        place: Place,
    },
}

#[derive(clap::Args)]
struct Place {
    /// The JDK [default: JAVA_HOME, or else that of the java in PATH]
    #[arg(long, value_name = "DIR")]
    java_home: Option<PathBuf>,
    /// A folder instead of a JDK; every JVM that has it in LD_LIBRARY_PATH finds the plug-in
    #[arg(long, value_name = "DIR", conflicts_with = "java_home")]
    dir: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::Install { place, force } => install(&place, force)?,
        Action::Uninstall { place } => uninstall(&place)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn install(place: &Place, force: bool) -> anyhow::Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the plug-in is for x86-64 only; here, record with perf and give perf.data to `emberprof annotate`"
    );
    let paths = place.search_order()?;
    // The JVM loads the first that it finds, so that is the one to replace.
    let existing = paths.iter().find(|path| path.exists());
    let foreign = existing.filter(|path| !is_ours(path));
    if let (Some(path), false) = (foreign, force) {
        bail!("{} is another hsdis; give --force to replace it", path.display());
    }
    let path = existing.or(paths.iter().find(|path| path.ends_with(NAME))).context("the JVM looks nowhere")?;
    let put = || -> anyhow::Result<()> {
        place.dir.iter().try_for_each(fs::create_dir_all)?;
        if foreign.is_some() {
            fs::rename(path, old(path))?;
        }
        write_file(path, |out| out.write_all(PLUG_IN))?;
        Ok(fs::set_permissions(path, Permissions::from_mode(READABLE_BY_ALL))?)
    };
    put().with_context(|| match place.dir {
        Some(_) => format!("cannot install {}", path.display()),
        None => "cannot change the JDK (run this as its owner, or give --dir DIR)".to_owned(),
    })?;
    say(format_args!("installed {}", path.display()));
    if let Some(folder) = &place.dir {
        say(format_args!("run Java with LD_LIBRARY_PATH={}", std::path::absolute(folder)?.display()));
    }
    Ok(())
}

fn uninstall(place: &Place) -> anyhow::Result<()> {
    let paths = place.search_order()?;
    let path = paths.iter().find(|path| is_ours(path)).context("emberprof's hsdis is not installed there")?;
    let (removal, outcome) = match old(path) {
        earlier if earlier.exists() => (fs::rename(earlier, path), "put the earlier hsdis back at"),
        _ => (fs::remove_file(path), "removed"),
    };
    removal.with_context(|| format!("cannot remove {}", path.display()))?;
    say(format_args!("{outcome} {}", path.display()));
    Ok(())
}

impl Place {
    /// The paths at which the JVM looks for the plug-in, in its order.
    fn search_order(&self) -> anyhow::Result<Vec<PathBuf>> {
        if let Some(folder) = &self.dir {
            return Ok(vec![folder.join(NAME)]);
        }
        let variable = || env::var_os("JAVA_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = self.java_home.clone().or_else(variable).or_else(home_of_java);
        let home = home.context("there is no java in PATH and JAVA_HOME is not set; name the JDK with --java-home")?;
        let Some(folder) =
            VM_FOLDERS.iter().map(|folder| home.join(folder)).find(|folder| folder.join("libjvm.so").exists())
        else {
            bail!("{} is no HotSpot JDK, as it has no lib/server/libjvm.so; name one with --java-home", home.display());
        };
        let is_foreign = Binary::open(folder.join("libjvm.so")).is_ok_and(|vm| vm.arch() != Arch::X86_64);
        ensure!(!is_foreign, "the plug-in is for x86-64, and {} is not", home.display());
        Ok(vec![folder.join(format!("lib{NAME}")), folder.join(NAME), folder.with_file_name(NAME)])
    }
}

/// The folder two above the `java` that a shell would run.
fn home_of_java() -> Option<PathBuf> {
    let java = env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join("java")).find(|java| java.is_file())?;
    Some(java.canonicalize().ok()?.parent()?.parent()?.to_owned())
}

fn is_ours(path: &Path) -> bool {
    Binary::open(path).is_ok_and(|library| memchr::memmem::find(library.data(), SIGNATURE).is_some())
}
