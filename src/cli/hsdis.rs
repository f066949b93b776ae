//! `emberprof hsdis`.

use std::env::consts::DLL_SUFFIX;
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
const LIBRARY_PATH: &str = if cfg!(target_os = "macos") { "DYLD_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };
/// Every user of the JDK loads it.
const READABLE_BY_ALL: u32 = 0o644;
/// The processor that the plug-in is for, and what JDKs call it.
const PROCESSOR: (Arch, &str) =
    if cfg!(target_arch = "aarch64") { (Arch::Aarch64, "aarch64") } else { (Arch::X86_64, "amd64") };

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
    let paths = place.search_order()?;
    // The JVM loads the first that it finds, so that is the one to replace.
    let existing = paths.iter().find(|path| path.exists());
    let foreign = existing.filter(|path| !is_ours(path));
    if let (Some(path), false) = (foreign, force) {
        bail!("{} is another hsdis; give --force to replace it", path.display());
    }
    let path = existing.or(paths.iter().find(|path| path.ends_with(name()))).context("the JVM looks nowhere")?;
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
        say(format_args!("run Java with {LIBRARY_PATH}={}", std::path::absolute(folder)?.display()));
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
            return Ok(vec![folder.join(name())]);
        }
        let variable = || env::var_os("JAVA_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = self.java_home.clone().or_else(variable).or_else(home_of_java);
        let home = home.context("there is no java in PATH and JAVA_HOME is not set; name the JDK with --java-home")?;
        let library = format!("libjvm{DLL_SUFFIX}");
        let Some(folder) = vm_folders(&home).find(|folder| folder.join(&library).exists()) else {
            bail!("{} is no HotSpot JDK, as it has no lib/server/{library}; name one with --java-home", home.display());
        };
        let is_foreign = Binary::open(folder.join(library)).is_ok_and(|vm| vm.arch() != PROCESSOR.0);
        ensure!(
            !is_foreign,
            "the plug-in is for {}, and {} is not; install it with an emberprof for that JDK's processor",
            PROCESSOR.1,
            home.display()
        );
        Ok(vec![folder.join(format!("lib{}", name())), folder.join(name()), folder.with_file_name(name())])
    }
}

fn name() -> String {
    format!("hsdis-{}{DLL_SUFFIX}", PROCESSOR.1)
}

/// Where the JVM's library may be: from JDK 9 on, and before. On macOS the home is inside a bundle.
fn vm_folders(home: &Path) -> impl Iterator<Item = PathBuf> {
    let within = |home: PathBuf| {
        let libraries = [home.join("lib"), home.join("jre/lib")];
        libraries.into_iter().flat_map(|folder| [folder.join("server"), folder.join(PROCESSOR.1).join("server")])
    };
    [home.to_owned(), home.join("Contents/Home")].into_iter().flat_map(within)
}

/// The folder two above the `java` that a shell would run.
fn home_of_java() -> Option<PathBuf> {
    let java = env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join("java")).find(|java| java.is_file())?;
    // macOS has a launcher of its own there, and a tool that says which JDK that would run.
    if cfg!(target_os = "macos") && java == Path::new("/usr/bin/java") {
        let found =
            std::process::Command::new("/usr/libexec/java_home").output().ok().filter(|run| run.status.success())?;
        return Some(String::from_utf8(found.stdout).ok()?.trim_end().into());
    }
    Some(java.canonicalize().ok()?.parent()?.parent()?.to_owned())
}

fn is_ours(path: &Path) -> bool {
    Binary::open(path).is_ok_and(|library| memchr::memmem::find(library.data(), SIGNATURE).is_some())
}
