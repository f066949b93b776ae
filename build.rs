//! Builds the JVM's plug-in in `hsdis/`, which the program carries so that it can install it anywhere.
//!
//! Stable Cargo cannot hand one target's library to another, so this runs Cargo again, on crates that the
//! outer build has already fetched.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    for input in ["hsdis", "crates/symbols/src/disassemble/instruction.rs", "crates/symbols/src/disassemble/x86_64.rs"]
    {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // A static target has no shared libraries, and all else in the program is still of use there.
    let plug_in = build(&out.join("hsdis")).unwrap_or_else(|error| {
        println!("cargo::warning=`emberprof hsdis` will not work: {}", error.to_string().replace('\n', " "));
        Vec::new()
    });
    Ok(fs::write(out.join("hsdis.so"), plug_in)?)
}

fn build(folder: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let (target, release) = (env::var("TARGET")?, env::var("PROFILE")? == "release");
    let library = format!("[lib]\npath = {:?}", env::current_dir()?.join("hsdis/lib.rs"));
    fs::create_dir_all(folder)?;
    fs::write(folder.join("Cargo.toml"), fs::read_to_string("hsdis/manifest.toml")?.replace("[lib]", &library))?;
    let output = Command::new(env::var("CARGO")?)
        .args(["build", "--quiet", "--offline", "--target", &target])
        .args(release.then_some("--release"))
        .args([Path::new("--manifest-path"), &folder.join("Cargo.toml"), Path::new("--target-dir"), folder])
        // Clippy sees the plug-in as an example of the outer build, and a shared build folder would be locked.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_BUILD_BUILD_DIR", folder)
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(fs::read(folder.join(target).join(if release { "release" } else { "debug" }).join("libhsdis.so"))?)
}
