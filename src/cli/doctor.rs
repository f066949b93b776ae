//! `emberprof doctor`.

use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;

use super::output::Output;
use emberprof_analysis::render::number::bytes;
use emberprof_linux::launch::Child;
use emberprof_linux::record::{as_root, may_trace_all, why_untraceable};
use emberprof_linux::sample::{self, Event};
use emberprof_linux::{maps, procfs, ptrace};
use emberprof_symbols::binary::Binary;

/// Say what this machine allows, what emberprof does about it, and what would improve it
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: Output,
}

/// One thing that the machine gives or withholds.
#[derive(Serialize)]
struct Finding {
    topic: &'static str,
    ok: bool,
    found: String,
    /// What emberprof does without it.
    effect: Option<String>,
    remedy: Option<String>,
}

impl Finding {
    fn good(topic: &'static str, found: impl Into<String>) -> Self {
        Self { topic, ok: true, found: found.into(), effect: None, remedy: None }
    }

    fn limited(
        topic: &'static str,
        found: impl Into<String>,
        effect: impl Into<String>,
        remedy: Option<String>,
    ) -> Self {
        Self { topic, ok: false, found: found.into(), effect: Some(effect.into()), remedy }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut findings = vec![tracing(), attaching()];
    match Event::default().probe() {
        Ok(()) => findings.extend([events(), counters(), kernel_time(), locked_memory()]),
        Err(error) => {
            let effect = "`record` stops each running thread to sample it: fewer samples, at a higher cost, and no -e";
            findings.push(Finding::limited("perf events", sample::why_no_events(&error), effect, None));
        }
    }
    findings.push(debug_symbols());

    if args.json {
        args.output.json(&serde_json::json!({ "findings": findings }))?;
    } else {
        args.output.write(|out| {
            findings.iter().try_for_each(|Finding { topic, ok, found, effect, remedy }| {
                writeln!(out, "{:<8} {topic:<18} {found}", if *ok { "ok" } else { "limited" })?;
                let more = [("so", effect), ("fix", remedy)].into_iter();
                more.filter_map(|(label, text)| Some((label, text.as_ref()?)))
                    .try_for_each(|(label, text)| writeln!(out, "{label:>26}: {text}"))
            })
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Tries ptrace on a child that never gets to run anything.
fn tracing() -> Finding {
    let refusal = Child::spawn(&["true".into()]).map_err(|error| error.to_string()).and_then(|mut child| {
        let seized = ptrace::seize(child.pid(), 0).map_err(|_| why_untraceable(child.pid(), true));
        child.wait().map_err(|error| error.to_string()).and(seized)
    });
    match refusal {
        Ok(()) => Finding::good("ptrace", "allowed on programs that emberprof starts"),
        Err(why) => {
            Finding::limited("ptrace", why, "no `trace` or `--alloc`, and no sampling without perf events", None)
        }
    }
}

fn attaching() -> Finding {
    match procfs::setting("kernel/yama/ptrace_scope") {
        Some(scope @ 1..) if scope == 3 || !may_trace_all() => Finding::limited(
            "attaching",
            format!("kernel.yama.ptrace_scope is {scope}"),
            "with -p, only native stacks that fit in a sample's copy can be read, and no Java, JavaScript or Python names",
            Some(as_root("sysctl kernel.yama.ptrace_scope=0")).filter(|_| scope < 3),
        ),
        _ => Finding::good("attaching", "allowed to your own processes, wherever ptrace is"),
    }
}

fn events() -> Finding {
    Finding::good("perf events", Event::available().join(", "))
}

fn counters() -> Finding {
    match "cycles".parse::<Event>().is_ok_and(|cycles| cycles.probe().is_ok()) {
        true => Finding::good("hardware counters", "present"),
        false => Finding::limited(
            "hardware counters",
            "none, as on most virtual machines",
            "time is sampled by the kernel's clock, which is the default anyway; -e has no cycles or cache misses",
            None,
        ),
    }
}

fn kernel_time() -> Finding {
    match (Event { kernel: true, ..Event::default() }).probe() {
        Ok(()) => Finding::good("kernel time", "sampled with `record --kernel`"),
        Err(_) => Finding::limited(
            "kernel time",
            "cannot be sampled",
            "it is measured, but the calls that it is spent in are not known",
            Some(as_root("sysctl kernel.perf_event_paranoid=1")),
        ),
    }
}

fn locked_memory() -> Finding {
    let topic = "locked memory";
    let remedy = Some(as_root("prlimit --memlock=unlimited --pid $$"));
    match sample::stack_copy_allowed() {
        Ok((copy, true)) => Finding::good(topic, format!("enough for {} of stack a sample", bytes(copy))),
        Ok((copy, false)) => {
            let found = format!("enough for only {} of stack a sample", bytes(copy));
            Finding::limited(topic, found, "threads with deeper stacks are read in place, at some cost", remedy)
        }
        Err(error) if rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::MFILE) => {
            Finding::limited("open files", sample::why_no_events(&error), "holds take all samples", None)
        }
        Err(_) => Finding::limited(topic, "too little for perf's rings", "holds take all samples", remedy),
    }
}

/// The C library stands for the system's libraries, since every program spends time in it.
fn debug_symbols() -> Finding {
    let mappings = maps::read(std::process::id()).unwrap_or_default();
    let binaries =
        mappings.iter().filter(|mapping| mapping.executable).filter_map(|mapping| Binary::open(mapping.path()?).ok());
    let mut libraries = binaries.filter(|binary| binary.name().starts_with("libc."));
    if libraries.all(|libc| libc.has_section(".debug_info") || libc.debug_file().is_some()) {
        return Finding::good("debug symbols", "the C library has them");
    }
    let remedy = match Path::new("/etc/debian_version").exists() {
        true => as_root("apt install libc6-dbg"),
        false => "emberprof record --debuginfod -- COMMAND".to_owned(),
    };
    let effect = "stacks are still complete, but its inner functions show as libc.so.6+OFFSET, without lines";
    Finding::limited("debug symbols", "the C library has none", effect, Some(remedy))
}
