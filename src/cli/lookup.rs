//! `emberprof lookup`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::json;

use super::naming::Naming;
use super::output::Output;
use super::warn;
use emberprof_model::text::{decode, printable};
use emberprof_symbols::SourceFrame;
use emberprof_symbols::binary::Binary;

const MAX_LINE: u64 = 16 << 20;

/// Give the function, line and inlined calls at addresses of a binary
#[derive(clap::Args)]
pub struct Args {
    /// An ELF or Mach-O file, for x86-64 or aarch64
    binary: PathBuf,
    /// The binary's own addresses, in hexadecimal; without any, one a line from standard input
    #[arg(value_name = "ADDRESS", value_parser = address)]
    addresses: Vec<u64>,
    /// Write one line of JSON for each address
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    names: Naming,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut symbolizer, failure) = args.names.options().symbolizer(Arc::new(Binary::open(&args.binary)?));
    failure.into_iter().for_each(warn);
    let write = if args.json { write_json } else { write_text };
    args.output.write(|out| -> anyhow::Result<()> {
        let mut answer = |address, out: &mut dyn Write| write(address, &symbolizer.lookup(address), out);
        if !args.addresses.is_empty() {
            return Ok(args.addresses.iter().try_for_each(|&address| answer(address, out))?);
        }
        let (mut input, mut line) = (BufReader::new(io::stdin()), Vec::new());
        for number in 1.. {
            // A program that asks one address at a time is waiting for the answer.
            if input.buffer().is_empty() {
                out.flush()?;
            }
            line.clear();
            if input.by_ref().take(MAX_LINE + 1).read_until(b'\n', &mut line).context("cannot read standard input")?
                == 0
            {
                break;
            }
            ensure!(
                line.len() as u64 <= MAX_LINE,
                "line {number} of standard input is over {} MiB long; give one address a line",
                MAX_LINE >> 20
            );
            for word in decode(&line).split_whitespace() {
                answer(address(word).with_context(|| format!("line {number} of standard input"))?, out)?;
            }
        }
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}

fn address(text: &str) -> anyhow::Result<u64> {
    let digits = text.trim().to_ascii_lowercase();
    let parsed = u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16).ok();
    parsed.with_context(|| format!("`{text:.40}` is no address; write one in hexadecimal, such as 0x401a2c"))
}

fn write_json(address: u64, frames: &[SourceFrame], out: &mut dyn Write) -> io::Result<()> {
    let frame = |frame: &SourceFrame| json!({"function": frame.function.as_deref(), "file": frame.file.as_deref(), "line": frame.line});
    writeln!(
        out,
        "{}",
        json!({"address": format!("{address:#x}"), "frames": frames.iter().map(frame).collect::<Vec<_>>()})
    )
}

fn write_text(address: u64, frames: &[SourceFrame], out: &mut dyn Write) -> io::Result<()> {
    let address = format!("{address:#x}");
    for (depth, frame) in frames.iter().enumerate() {
        let (left, relation) = if depth == 0 { (address.as_str(), "") } else { ("", "inlined in ") };
        write!(out, "{left:0$}  {relation}{1}", address.len(), printable(frame.function.as_deref().unwrap_or("??")))?;
        match (&frame.file, frame.line) {
            (Some(file), Some(line)) => writeln!(out, " at {}:{line}", printable(file))?,
            (Some(file), None) => writeln!(out, " at {}", printable(file))?,
            (None, _) => writeln!(out)?,
        }
    }
    Ok(())
}
