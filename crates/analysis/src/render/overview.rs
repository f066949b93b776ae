//! The sentences around a table: what a profile measured, and what it missed.

use std::io::{self, Write};

use super::number::{amount, bytes, counted, duration, grouped, percentage};
use super::style::{FAINT, HEADING, TextStyle, WARM, fit};
use crate::query::facts::{Facts, HeapFacts, library_of_cuts};
use crate::query::group::shell_line;
use crate::query::heap::unfollowed;
use crate::query::tally::percent;
use emberprof_model::text::printable;
use emberprof_model::{Mode, Note, Profile, Sample, StackEnd, Unit, label_key};

/// A shortfall from this percentage up is a warning, and gets its remedy.
pub const WORRYING: f64 = 2.0;
/// Some time in the kernel is usual, so unsampled time is a warning only from this percentage up.
const MUCH_UNSAMPLED: f64 = 10.0;
/// A late read is mostly right all the same, so late reads are a warning only from this percentage up.
const MUCH_LATE: f64 = 10.0;
/// Less unsampled time than this many samples' worth says nothing.
const FEW_SAMPLES: u64 = 5;
/// A command is shortened to this many columns where there is no other limit.
const MAX_COMMAND_WIDTH: usize = 200;

/// The profiled command as a shell would take it, if it is known.
pub fn command(profile: &Profile) -> Option<String> {
    let words = &profile.run.command;
    (!words.is_empty()).then(|| printable(&shell_line(words.iter().map(String::as_str))).into_owned())
}

/// What the weights add up to, such as `3.02 s of CPU time in 3,019 samples`.
pub fn measure(profile: &Profile, facts: &Facts) -> String {
    let (run, total) = (&profile.run, facts.total);
    let whole = amount(total.weight, run.unit);
    let mut text = match (run.mode, run.unit) {
        (Mode::Cpu, Unit::Nanoseconds) => format!("{whole} of CPU time"),
        (Mode::Wall, Unit::Nanoseconds) => {
            let running = duration(total.weight - total.blocked);
            let queued =
                if facts.queued > 0 { format!(", {} of it queued", duration(facts.queued)) } else { String::new() };
            let separator = if facts.queued > 0 { ';' } else { ',' };
            format!("{whole} of real time ({running} running{queued}{separator} {} blocked)", duration(total.blocked))
        }
        (Mode::Trace | Mode::Alloc, _) => whole,
        _ if run.event.is_empty() => whole,
        (_, Unit::Count) => format!("{whole} {}", printable(&run.event)),
        _ => format!("{whole} of {}", printable(&run.event)),
    };
    let (count, noun) = match run.mode {
        Mode::Trace => (total.count, "call"),
        Mode::Alloc => (run.heap.map_or(total.count, |heap| heap.allocations), "allocation"),
        _ => (total.count, "sample"),
    };
    // Some runtimes tell of bytes, and not of objects.
    let is_uncounted =
        |sample: &Sample| sample.count == 0 && profile.labels.value(sample.labels, label_key::FREES).is_some();
    let uncounted =
        profile.samples.iter().filter(|it| is_uncounted(it)).fold(0, |sum: u64, it| sum.saturating_add(it.weight));
    if count > 0 && count != total.weight && uncounted <= total.weight / 10 {
        text += &format!(" in {}", counted(count, noun));
    }
    if facts.threads > 1 {
        text += &format!(", {}", counted(facts.threads as u64, "thread"));
    }
    if facts.processes > 1 {
        text += &format!(" of {} processes", grouped(facts.processes as u64));
    }
    if total.gc > 0 {
        text += &format!(", {} in GC", percentage(total.gc, total.weight));
    }
    text
}

/// The peak and what was never freed, for an allocation profile.
pub fn heap(profile: &Profile) -> Option<String> {
    let HeapFacts { never_freed, peak } = HeapFacts::of(profile)?;
    let peak =
        peak.map(|peak| format!("{} live at the peak, at {} (--peak); ", bytes(peak.bytes), duration(peak.time)));
    let unfollowed: Vec<_> = unfollowed(profile, &profile.samples).into_keys().map(printable).collect();
    let scope =
        if unfollowed.is_empty() { String::new() } else { format!("outside the {} heap: ", unfollowed.join(" and ")) };
    Some(format!("{scope}{}{} never freed (--live)", peak.unwrap_or_default(), bytes(never_freed)))
}

/// The lines above a table.
pub fn write_heading(profile: &Profile, facts: &Facts, style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
    if let Some(command) = command(profile) {
        writeln!(out, "{}", style.paint(HEADING, fit(&command, style.width.unwrap_or(MAX_COMMAND_WIDTH))))?;
    }
    for line in [Some(measure(profile, facts)), heap(profile)].into_iter().flatten() {
        writeln!(out, "{line}")?;
    }
    writeln!(out)
}

/// What the profile lacks, and what its recorder had to say. With `everything`, also what is in order.
pub fn remarks(profile: &Profile, facts: &Facts, everything: bool) -> Vec<Note> {
    let lost = lost(profile).map(|text| (Note { warning: true, text }, true));
    let mut notes: Vec<Note> = [stacks(profile, facts), late(facts), lost, unsampled(profile, facts), untraced(facts)]
        .into_iter()
        .flatten()
        .filter(|(_, shortfall)| everything || *shortfall)
        .map(|(note, _)| note)
        .collect();
    notes.extend(profile.notes.iter().cloned());
    notes
}

pub fn write_remarks(notes: &[Note], style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
    for Note { warning, text } in notes {
        let tag = if *warning { style.paint(WARM, "warning:") } else { style.paint(FAINT, "note:") };
        writeln!(out, "{tag} {}", printable(text))?;
    }
    Ok(())
}

/// A remark, and whether it tells of something missing.
type Remark = Option<(Note, bool)>;

fn stacks(profile: &Profile, facts: &Facts) -> Remark {
    let Some((heaviest, _)) = facts.cuts().max_by_key(|&(_, cut)| cut.weight) else {
        let all_complete = facts.samples > 0 && facts.complete().stacks == facts.samples;
        let text = format!("every stack is complete{}", if profile.run.lost == 0 { ", and none was lost" } else { "" });
        return (all_complete && profile.run.mode != Mode::Trace).then_some((Note { warning: false, text }, false));
    };
    let share = |weight| percentage(weight, facts.total.weight);
    let cut = facts.all_cuts();
    let reasons: Vec<String> =
        facts.cuts().map(|(end, cut)| format!("{}: {}", end.describe(), share(cut.weight))).collect();
    let mut text = format!("{} cut ({})", counted(cut.stacks, "stack"), reasons.join("; "));
    // Some imports do not say whether a stack that was not cut is whole.
    if !facts.ends.contains_key(&StackEnd::NotRecorded) {
        text = format!("{} of stacks are complete, by weight; {text}", share(facts.complete().weight));
    }
    let warning = percent(cut.weight, facts.total.weight) >= WORRYING;
    if warning {
        text += &format!(", so the totals of outer functions are too low{}", remedy(profile, heaviest));
    }
    Some((Note { warning, text }, true))
}

fn late(facts: &Facts) -> Remark {
    let share = percentage(facts.late.weight, facts.total.weight);
    let text = format!(
        "{} with {share} of the weight {} read late, so outer frames may be those of a moment after the sample; \
         `--label read=` leaves them out",
        counted(facts.late.stacks, "stack"),
        if facts.late.stacks == 1 { "was" } else { "were" }
    );
    let warning = percent(facts.late.weight, facts.total.weight) >= MUCH_LATE;
    (facts.late.stacks > 0).then_some((Note { warning, text }, true))
}

fn remedy(profile: &Profile, end: StackEnd) -> String {
    let library = || library_of_cuts(profile, end);
    match end {
        StackEnd::NoUnwindInfo => match library() {
            Some("[generated code]") => "; most stop in generated code".to_owned(),
            Some(library) => {
                format!("; most stop in {library}: give it unwind tables, debug information or frame pointers")
            }
            None => "; give the code unwind tables, debug information or frame pointers".to_owned(),
        },
        StackEnd::CopyExhausted if profile.run.producer.starts_with("perf") => {
            "; record with emberprof, or with a larger size in perf's --call-graph dwarf,SIZE".to_owned()
        }
        _ => library().map(|library| format!("; most stop in {library}")).unwrap_or_default(),
    }
}

/// What was lost before it could be recorded, if anything.
pub fn lost(profile: &Profile) -> Option<String> {
    let (noun, remedy) = match profile.run.mode {
        Mode::Trace => ("event", "so some calls are missing"),
        Mode::Alloc => ("event", "so some allocations are missing"),
        _ => ("sample", "since the recorder fell behind; a lower rate (-F) leaves it more time"),
    };
    (profile.run.lost > 0).then(|| format!("{} lost, {remedy}", counted(profile.run.lost, noun)))
}

fn unsampled(profile: &Profile, facts: &Facts) -> Remark {
    let (missed, all) = (facts.unsampled?, profile.run.cpu_time?);
    let notable = percent(missed, all) >= WORRYING && missed / FEW_SAMPLES > profile.run.period.unwrap_or(0);
    let (time, share) = (duration(missed), percentage(missed, all));
    let mut text = format!("{time} ({share}) of the program's {} of CPU time went unsampled", duration(all));
    // Where the kernel has rows, what is missing is not its time.
    let is_cause = |&kernel: &u64| {
        kernel >= missed / 2 && profile.objects.iter().all(|it| it.kind != emberprof_model::ObjectKind::Kernel)
    };
    match profile.run.kernel_time.filter(|_| notable).filter(is_cause) {
        Some(kernel) => {
            text += &format!("; it spent {} in the kernel", duration(kernel));
            text += if profile.run.method == emberprof_model::BY_HOLDS {
                ", which holds cannot see"
            } else {
                ", where --kernel samples too"
            };
        }
        None if missed == 0 => text = "all CPU time was sampled".to_owned(),
        None => {}
    }
    Some((Note { warning: notable && percent(missed, all) >= MUCH_UNSAMPLED, text }, notable))
}

fn untraced(facts: &Facts) -> Remark {
    let mut text = format!("{} traced", counted(facts.patched, "function"));
    if facts.untraced > 0 {
        let left = grouped(facts.untraced);
        text += &format!(" and {left} not, whose time counts as their callers'; `emberprof info` says why");
    }
    (facts.patched > 0 || facts.untraced > 0).then_some((Note { warning: false, text }, facts.untraced > 0))
}
