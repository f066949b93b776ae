use std::io::{self, Write};

use insta::assert_snapshot;
use unicode_width::UnicodeWidthStr;

use super::report::{Direction, Report};
use super::style::TextStyle;
use super::{diff, info, number, overview, timeline};
use crate::query::diff::Comparison;
use crate::query::facts::Facts;
use crate::query::fixture::{self, MS, allocations, build, label, profile};
use crate::query::graph::Choice;
use crate::query::label::Grain;
use crate::query::outline::{self, Pruning};
use crate::query::rows::rows_by;
use crate::query::timeline::slices;
use crate::query::tree::CallTree;
use emberprof_model::*;

const PIPE: TextStyle = TextStyle { width: None, colour: false };

fn text(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn flat(profile: &Profile, grain: Grain, style: TextStyle) -> String {
    let facts = &Facts::of(profile);
    text(|out| {
        overview::write_heading(profile, facts, &style, out)?;
        Report { profile, facts, grain, raw: false, style }.flat(
            &rows_by(profile, grain, &Choice::default()),
            5,
            out,
        )?;
        overview::write_remarks(&overview::remarks(profile, facts, true), &style, out)
    })
}

fn tree(profile: &Profile, direction: Direction, style: TextStyle) -> String {
    let pruning =
        Pruning { least_percent: 0.0, depth: usize::MAX, fold_recursion: true, keeps: &|_| true, starts: None };
    let prune = if direction == Direction::Callees { outline::callees } else { outline::callers };
    let report = Report { profile, facts: &Facts::of(profile), grain: Grain::Function, raw: false, style };
    text(|out| report.outline(&prune(&CallTree::of(profile), pruning), usize::MAX, direction, out))
}

fn sampled() -> Profile {
    let mut profile = profile(&[
        ("main:3;parse:10;parse:10;token:20+next:30", 1500),
        ("main:4;std::sort<std::vector<std::pair<int, long>>::iterator>(iterator, iterator);libc.so.6!memmove", 420),
        ("main:4;log\x1b[2J", 1),
        ("libz.so.1!inflate", 80),
    ]);
    profile.samples[3].end = StackEnd::NoUnwindInfo;
    profile.run = Run { lost: 3, cpu_time: Some(2500 * MS), kernel_time: Some(480 * MS), ..profile.run };
    profile
}

fn traced() -> Profile {
    let mut profile = profile(&[("main", 1), ("main;f", 6), ("main;g;f", 3)]);
    profile.run = Run { mode: Mode::Trace, started: Some(1_700_000_000_000 * MS), duration: 11 * MS, ..profile.run };
    for (sample, (calls, sum, least, greatest)) in
        profile.samples.iter_mut().zip([(1, 10, 10, 10), (2, 6, 1, 5), (1, 3, 3, 3)])
    {
        sample.count = calls;
        let (sum, least, greatest) = (sum * MS, least * MS, greatest * MS);
        profile.trace.totals.push(CallTotal {
            thread: sample.thread,
            stack: sample.stack,
            calls,
            sum,
            least,
            greatest,
        });
    }
    let untraced = vec![Untraced { name: "tiny".into(), reason: "too short for a jump".into() }];
    profile.trace.coverage.push(Coverage { object: ObjectId::new(0), patched: 3, untraced });
    profile
}

#[test]
fn flat_tables() {
    let profile = sampled();
    assert_snapshot!([Grain::Function, Grain::Instruction].map(|grain| flat(&profile, grain, PIPE)).join("\n"));
}

#[test]
fn each_kind_of_profile_has_its_columns() {
    let mut wall = profile(&[("main;poll", 30), ("main;work", 15), ("main;work;collect", 5)]);
    (wall.run.mode, wall.samples[0].activity, wall.samples[2].activity) = (Mode::Wall, Activity::Blocked, Activity::Gc);
    let heap = allocations(&[("main;leak", 2_000, 1, None), ("main;buffer", 3_000_000, 2, Some(4))]);
    let tables = [&wall, &traced(), &heap].map(|profile| flat(profile, Grain::Function, PIPE)).join("\n");
    assert_snapshot!(tables + &text(|out| timeline::write(&heap, &slices(&heap, 4), &PIPE, out)));
}

#[test]
fn trees() {
    let deep = profile(&[("a;b;c;d;e;f;g;h;i;j;k;l", 3), ("a;b;c;x;y", 2), ("a;b;c;d;e;z", 1)]);
    let narrow = TextStyle { width: Some(70), colour: false };
    let (down, up) = (tree(&sampled(), Direction::Callees, PIPE), tree(&sampled(), Direction::Callers, narrow));
    assert_snapshot!([down, up, tree(&deep, Direction::Callees, narrow)].join("\n"));
}

#[test]
fn tables_fit_their_width_and_only_colour_adds_escapes() {
    for width in [50, 64, 80] {
        let style = TextStyle { width: Some(width), colour: false };
        for profile in [sampled(), traced()] {
            let tables = flat(&profile, Grain::Function, style) + &tree(&profile, Direction::Callees, style);
            let mut rows = tables.lines().filter(|line| !line.starts_with("warning") && !line.starts_with("note"));
            assert!(rows.all(|row| row.width() <= width && !row.contains('\x1b')), "{tables}");
        }
    }
    let coloured = flat(&sampled(), Grain::Function, TextStyle { width: Some(1), colour: true });
    assert!(coloured.contains("\x1b[1m") && !coloured.contains("\x1b[2J"));
}

#[test]
fn info_of_a_trace() {
    assert_snapshot!(text(|out| info::write(&traced(), &Facts::of(&traced()), &PIPE, out)));
}

#[test]
fn processes_as_rows_and_as_a_tree() {
    let profile = build();
    let lines = crate::query::processes::process_tree(&profile);
    let tree = text(|out| super::processes::write(&profile, &lines, 0, &PIPE, out));
    assert_snapshot!(flat(&profile, Grain::Process, PIPE) + "\n" + &tree);
}

#[test]
fn completeness_and_late_reads_are_stated_by_weight() {
    let mut profile = profile(&[("main;many", 100), ("heavy", 300)]);
    profile.samples[1].count = 1;
    profile.samples[1].end = StackEnd::DepthLimit;
    label(&mut profile, 1, "read=late");
    let notes = overview::remarks(&profile, &Facts::of(&profile), false);
    assert!(notes[0].warning && notes[0].text.starts_with("25.0% of stacks are complete, by weight; 1 stack cut"));
    assert!(notes[1].warning && notes[1].text.starts_with("1 stack with 75.0% of the weight was read late"));
}

#[test]
fn diffs() {
    let before = profile(&[("slow", 1000), ("steady", 1000), ("gone", 400), ("tiny", 1)]);
    let after = profile(&[("slow", 2500), ("steady", 1050), ("new", 2)]);
    let table = |normalise| {
        let how = Comparison { normalise, ..Comparison::default() };
        text(|out| diff::write(&fixture::diff(&before, &after, how), Grain::Function, 4, &PIPE, out))
    };
    assert_snapshot!([false, true].map(table).join("\n"));
}

#[test]
fn numbers_keep_three_figures_and_never_round_to_all_or_nothing() {
    let times = [0, 999, 1000, 9_996, 999_600, 4_000_000_000_000].map(number::duration);
    assert_eq!(times, ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "1.00 ms", "4000 s"]);
    let shares = [0, 1, 5_000, 99_999, 100_000].map(|part| number::percentage(part, 100_000));
    assert_eq!(shares, ["0.0%", "<0.1%", "5.0%", "99.9%", "100.0%"]);
    assert_eq!([0, 999, 1_000, 12_345_678].map(number::grouped), ["0", "999", "1,000", "12,345,678"]);
}

#[test]
fn markdown_keeps_names_as_text() {
    let before = profile(&[("slow", 1000), ("`a|b` <img> @all", 400)]);
    let compared = fixture::diff(&before, &profile(&[("slow", 2500)]), Comparison::default());
    let failures = ["slow grew by *a lot*".to_owned()];
    assert_snapshot!(text(|out| diff::write_markdown(&compared, Grain::Function, 4, Some(&failures), out)));
}
