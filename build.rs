//! Builds the JVM's plug-in in `hsdis/`, which the program carries so that it can install it anywhere.
//!
//! Stable Cargo cannot hand one target's library to another, so this runs Cargo again, on crates that the
//! outer build has already fetched.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=hsdis");
    for shared in ["instruction", "aarch64", "x86_64"] {
        println!("cargo::rerun-if-changed=crates/symbols/src/disassemble/{shared}.rs");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::copy(build(&out.join("hsdis"))?, out.join("hsdis.so"))?;
    Ok(())
}

/// Builds the plug-in in `folder`, and gives its path.
fn build(folder: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let target = env::var("TARGET")?;
    let release = env::var("PROFILE")? == "release";
    // musl targets link statically by default, and so make no shared library.
    let inherited = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    let flags: Vec<_> = inherited.split_terminator('\x1f').chain(["-Ctarget-feature=-crt-static"]).collect();
    let library = format!("[lib]\npath = {:?}", env::current_dir()?.join("hsdis/lib.rs"));
    fs::create_dir_all(folder)?;
    fs::write(folder.join("Cargo.toml"), fs::read_to_string("hsdis/manifest.toml")?.replace("[lib]", &library))?;
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--quiet", "--offline", "--target", &target])
        .args(release.then_some("--release"))
        .args([Path::new("--manifest-path"), &folder.join("Cargo.toml"), Path::new("--target-dir"), folder])
        // Clippy sees the plug-in as an example of the outer build, and a shared build folder would be locked.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_BUILD_BUILD_DIR", folder)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .status()?;
    if !status.success() {
        return Err("the hsdis plug-in did not build; Cargo's messages are above".into());
    }
    let name = if env::var("CARGO_CFG_TARGET_VENDOR")? == "apple" { "libhsdis.dylib" } else { "libhsdis.so" };
    Ok(folder.join(target).join(if release { "release" } else { "debug" }).join(name))
}
