//! `uftrace info`: what is known of a recording.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use super::command_line;
use crate::import::uftrace::Info;
use crate::render::number::Seconds;
use emberprof_model::pattern::simple_name;
use emberprof_model::text::printable;
use emberprof_model::{CodeObject, ObjectKind, Profile};
use emberprof_symbols::binary::Binary;
use emberprof_symbols::demangle;

/// `theirs` is what uftrace itself noted, if it made the recording. A fact that nobody noted gets no line.
pub fn render(profile: &Profile, theirs: Option<&Info>, out: &mut dyn Write) -> io::Result<()> {
    let run = &profile.run;
    let noted = |key| theirs?.get(key).map(|value| value.replace("(online/possible)", "(online / possible)"));
    let with_unit = |key, unit| noted(key).map(|value| format!("{value} {unit}"));
    let date = run.started.map(|time| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(time)));
    let system = [
        ("program version", noted("uftrace_version:").or(Some(run.producer.clone()))),
        ("recorded on", noted("record_date:").or(date.map(|date| date.to_string()))),
        ("cmdline", noted("cmdline:").or(Some(command_line(profile)))),
        ("cpu info", noted("cpuinfo:desc=")),
        ("number of cpus", noted("cpuinfo:nr_cpus=")),
        ("memory info", noted("meminfo:")),
        ("system load", with_unit("loadinfo:", "(1 / 5 / 15 min)")),
        ("kernel version", noted("osinfo:kernel=")),
        ("hostname", noted("osinfo:hostname=")),
        ("distro", noted("osinfo:distro=")),
    ];
    section("system information", &system, out)?;
    writeln!(out, "#")?;

    let tasks: Vec<_> = profile.threads.iter().map(|thread| format!("{}({})", thread.tid, thread.name)).collect();
    let program = program(profile);
    let seconds = |key| noted(key)?.parse::<f64>().ok();
    let ours = run
        .kernel_time
        .zip(run.cpu_time)
        .map(|(kernel, all)| [kernel, all.saturating_sub(kernel)].map(|time| time as f64 / 1e9));
    let cpu_time = seconds("usageinfo:systime=").zip(seconds("usageinfo:usrtime=")).map(<[f64; 2]>::from).or(ours);
    let process = [
        ("number of tasks", Some(tasks.len().to_string())),
        ("task list", Some(tasks.join(", "))),
        ("exe image", noted("exename:").or_else(|| program?.path.clone())),
        ("build id", noted("build_id:").or_else(|| program?.build_id.clone())),
        ("arguments", noted("argspec:")),
        ("return values", noted("retspec:")),
        ("auto-args", noted("auto-args:").map(|_| "true".to_owned())),
        ("pattern", noted("pattern_type:")),
        ("exit status", run.exit_status.map(|status| format!("exited with code: {status}"))),
        ("elapsed time", Some(format!("{} sec", Seconds(run.duration)))),
        ("cpu time", cpu_time.map(|[system, user]| format!("{system:.3} / {user:.3} sec (sys / user)"))),
        ("context switch", noted("usageinfo:ctxsw=")),
        ("max rss", with_unit("usageinfo:maxrss=", "KB")),
        ("page fault", noted("usageinfo:pagefault=")),
        ("disk iops", noted("usageinfo:iops=")),
    ];
    section("process information", &process, out)?;
    writeln!(out)
}

/// The binary of the first process.
pub fn program(profile: &Profile) -> Option<&CodeObject> {
    let name = &profile.threads.first()?.process;
    // The kernel keeps only the start of a long name.
    let is_it = |library: &str| library == name || name.len() == 15 && library.starts_with(name);
    profile.objects.iter().find(|object| object.kind == ObjectKind::Binary && is_it(&object.library))
}

/// A binary's own symbols, and then the stubs by which it calls libraries. All are numbered by address.
pub fn symbols(binary: &Binary, out: &mut dyn Write) -> io::Result<()> {
    let tables = [".plt", ".plt.sec"].into_iter().filter_map(|name| binary.section(name));
    let stubs = tables.flat_map(|table| (table.address..).step_by(16).take(table.data.len() / 16));
    let stubs = stubs.filter_map(|address| binary.stub_at(address)).map(|stub| (stub, true));
    let own = binary.symbols().filter(|symbol| symbol.size > 0).map(|symbol| (symbol, false));
    let mut all: Vec<_> = own.chain(stubs).collect();
    all.sort_by_key(|(symbol, _)| symbol.address);
    all.dedup_by_key(|(symbol, _)| symbol.address);
    for (gap, title, of_stubs) in [("", "Normal symbols", false), ("\n\n", "Dynamic symbols", true)] {
        writeln!(out, "{gap}{title}\n{}", "=".repeat(title.len()))?;
        for (number, (symbol, _)) in all.iter().enumerate().filter(|(_, it)| it.1 == of_stubs) {
            let name = symbol.name.trim_end_matches("@plt");
            let name =
                if name.starts_with("_Z") || name.starts_with("_R") { demangle(name).0 } else { name.to_owned() };
            writeln!(
                out,
                "[{number:2}] {:#x}: {} (size: {})",
                symbol.address,
                printable(&simple_name(&name)),
                symbol.size
            )?;
        }
    }
    Ok(())
}

fn section(title: &str, facts: &[(&str, Option<String>)], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "# {title}\n# {}", "=".repeat(title.len()))?;
    let mut known = facts.iter().filter_map(|(label, value)| Some((label, value.as_ref()?)));
    known.try_for_each(|(label, value)| writeln!(out, "# {label:20}: {}", printable(value)))
}
