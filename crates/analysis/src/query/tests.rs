use regex::Regex;

use super::diff::{Comparison, Diff};
use super::fixture::{self, MS, allocations, build, label, profile, real_time};
use super::gc::merge_collector_threads;
use super::graph::{Choice, Graph};
use super::label::{Grain, Label};
use super::nest::nest_in_groups;
use super::outline::{self, Line, Pruning};
use super::rows::rows_by;
use super::select::{LabelTest, Moment, Selection, TimeRange, Who};
use super::skip::Skipping;
use super::sum::Sum;
use super::tree::CallTree;
use super::{heap, timeline};
use emberprof_model::*;

/// `name self total` in milliseconds, for each row.
fn table(profile: &Profile, grain: Grain, choice: &Choice) -> Vec<String> {
    let rows = rows_by(profile, grain, choice);
    rows.iter().map(|row| format!("{} {} {}", row.label.name, row.own.weight / MS, row.total.weight / MS)).collect()
}

fn functions(profile: &Profile) -> Vec<String> {
    table(profile, Grain::Function, &Choice::default())
}

fn keep(expression: &str) -> Choice {
    Choice { keep: Some(expression.parse().unwrap()), split: Vec::new() }
}

const WHOLE: Pruning<'static> =
    Pruning { least_percent: 0.0, depth: usize::MAX, fold_recursion: true, keeps: &|_| true, starts: None };

/// A dot for each level, the name, a star if it is recursive, and the total in milliseconds.
fn sketch(lines: &[Line]) -> Vec<String> {
    let line = |line: &Line| {
        let (indent, star) = (".".repeat(line.depth), if line.recursive { "*" } else { "" });
        format!("{indent}{}{star} {}", line.row.label.name, line.row.total.weight / MS)
    };
    lines.iter().map(line).collect()
}

#[test]
fn recursion_counts_once_and_self_weight_goes_to_the_innermost_inline() {
    let profile = profile(&[("main;f;g;f+leaf", 6), ("main;f", 3), ("main;g", 1)]);
    assert_eq!(functions(&profile), ["leaf 6 6", "f 3 9", "g 1 7", "main 0 10"]);
}

#[test]
fn rows_can_be_lines_files_and_libraries() {
    let profile =
        profile(&[("main:1;f:5", 4), ("main:2;f:6", 2), ("main:2;f:6;libc!qsort;cmp:9", 1), ("libc!exit", 8)]);
    let by = |grain| table(&profile, grain, &Choice::default());
    assert_eq!(by(Grain::Line), ["exit 8 8", "f 4 4", "f 2 3", "cmp 1 1", "main 0 4", "main 0 3", "qsort 0 1"]);
    assert_eq!(by(Grain::File), ["[unknown file] 8 9", "src/app.c 7 7"]);
    assert_eq!(by(Grain::Library), ["libc 8 9", "app 7 7"]);
    assert_eq!(by(Grain::Thread), ["app (7) 15 15"]);
}

#[test]
fn cut_and_empty_stacks_are_marked_and_add_up() {
    let mut profile = profile(&[("main;f", 4), ("main;f", 2), ("", 1)]);
    profile.samples[1].end = StackEnd::NoUnwindInfo;
    assert_eq!(functions(&profile), ["f 6 6", "[no stack] 1 1", "main 0 6"]);
    assert_eq!(
        sketch(&outline::callees(&CallTree::of(&profile), WHOLE)),
        ["main 4", ".f 4", "[cut: no unwind information] 2", ".main 2", "..f 2", "[no stack] 1"]
    );
}

#[test]
fn outlines_fold_cycles_skip_labels_and_start_anywhere() {
    let tree = CallTree::of(&profile(&[("main;a;b;a;b;a;b;c", 5), ("main;r;r;r;c", 3), ("main;c", 2)]));
    let down = |pruning| sketch(&outline::callees(&tree, pruning));
    let up = |pruning| sketch(&outline::callers(&tree, pruning));
    let is_r = |label: &Label| label.name == "r";
    assert_eq!(down(WHOLE), ["main 10", ".a 5", "..b* 5", "...c 5", ".r* 3", "..c 3", ".c 2"]);
    assert_eq!(down(Pruning { least_percent: 40.0, depth: 3, ..WHOLE }), ["main 10", ".a 5", "..b* 5"]);
    assert_eq!(
        down(Pruning { keeps: &|label| label.name.len() > 1 || label.name == "c", ..WHOLE }),
        ["main 10", ".c 10"]
    );
    assert_eq!(
        down(Pruning { starts: Some(&is_r), fold_recursion: false, ..WHOLE }),
        ["r 3", ".r 3", "..r 3", "...c 3"]
    );
    assert_eq!(up(WHOLE), ["c 10", ".b* 5", "..a 5", "...main 5", ".r* 3", "..main 3", ".main 2"]);
    assert_eq!(up(Pruning { starts: Some(&is_r), ..WHOLE }), ["r* 3", ".main 3"]);
    let not_c = |label: &Label| label.name != "c";
    assert_eq!(up(Pruning { starts: Some(&is_r), keeps: &not_c, ..WHOLE }), ["r* 3", ".main 3"]);
}

#[test]
fn a_sample_at_each_of_200_000_depths_takes_linear_time() {
    let mut profile = profile(&[("a;b;c", 1)]);
    let (first, frames) = (profile.samples[0], profile.frames.indices().collect::<Vec<_>>());
    let mut stack = first.stack;
    for &frame in frames.iter().cycle().take(199_999) {
        stack = profile.stacks.add(stack, frame);
        profile.samples.push(Sample { stack, ..first });
    }
    assert_eq!(table(&profile, Grain::Function, &keep("(pred \"a\")")), ["a 66667 200000", "c 66667 200000"]);
    let tree = CallTree::of(&profile);
    assert_eq!(outline::callees(&tree, WHOLE).len(), 5);
    assert_eq!(outline::callees(&tree, Pruning { fold_recursion: false, ..WHOLE }).len(), 200_002);
    assert_eq!(outline::callers(&tree, WHOLE)[0].row.total.weight, 66_667 * MS);
}

#[test]
fn copies_are_kept_and_split_by_where_they_are_inlined() {
    let profile = profile(&[("main;shallow+mix", 3), ("main;descend;deep+mix", 1)]);
    let with = |choice| table(&profile, Grain::Function, &choice);
    assert_eq!(with(keep("(pred \"shallow\")")), ["main 0 4", "shallow 0 3"]);
    assert_eq!(with(keep("(from \"deep\")")), ["mix 4 4", "deep 0 1"]);
    assert_eq!(with(Choice { split: vec!["mix".parse().unwrap()], ..keep("(thresh 20)") }), ["mix 3 3", "mix 1 1"]);
    assert_eq!(with(keep("(and (thresh-stack 50) (not (to \"deep\")))")), ["mix 4 4", "shallow 0 3"]);
}

#[test]
fn dashed_edges_follow_only_paths_that_a_stack_took() {
    let graph = Graph::of(&profile(&[("a;via;x", 3), ("b;via;y", 2), ("a;x;a;x", 1)]));
    let shown = graph.choose(&keep("(not \"via\")"));
    let name = |node: usize| &shown.nodes[node].row.label.name;
    let arrow = |indirect| if indirect { "~" } else { ">" };
    let edges: Vec<String> = (shown.edges().iter())
        .map(|it| format!("{}{}{} {}", name(it.from), arrow(it.indirect), name(it.to), it.weight.unwrap() / MS))
        .collect();
    assert_eq!(edges, ["a>x 1", "a~x 3", "x>a 1", "b~y 2"]);
}

#[test]
fn selections_narrow_by_time_thread_and_function() {
    let mut whole = profile(&[("main;a;x", 1), ("main;b;x", 2), ("main;b", 4), ("other", 8)]);
    whole.samples[3].thread = whole.threads.push(Thread::new(7, 8, "worker", "app"));
    whole.samples[2].activity = Activity::Blocked;
    let pattern = |text| Regex::new(text).unwrap();
    let all = Selection::default;
    for (selection, weight) in [
        (Selection { time: TimeRange { start: 2 * MS, end: 3 * MS }, ..all() }, 6),
        (Selection { threads: vec![Who::Id(8)], ..all() }, 8),
        (Selection { threads: vec![Who::Name(pattern("^app"))], processes: vec![Who::Id(7)], ..all() }, 7),
        (Selection { focus: vec![pattern("^b$")], hide: vec![pattern("x")], ..all() }, 4),
        (Selection { activities: vec![Activity::Running], ..all() }, 11),
    ] {
        let mut profile = whole.clone();
        selection.apply(&mut profile).unwrap();
        assert_eq!(profile.total() / MS, weight, "{selection:?}");
    }
    assert!(Selection { live: Some(Moment::End), ..all() }.apply(&mut whole).is_err());
}

#[derive(Debug)]
struct Recorded(Vec<CallEvent>);

impl CallSource for Recorded {
    fn events(&self, _: ThreadId) -> CallEvents<'_> {
        Box::new(self.0.iter().cloned().map(Ok))
    }
}

#[test]
fn a_stretch_of_a_trace_is_summed_from_its_calls() {
    let mut trace = profile(&[("main;f", 100)]);
    let (main, f) = (FrameId::new(0), FrameId::new(1));
    let calls_of_f =
        [(10, 30), (40, 45), (50, 90)].map(|(start, end)| [(start, Step::Enter, f), (end, Step::Return, f)]);
    let steps = [&[(0, Step::Enter, main)], calls_of_f.as_flattened(), &[(100, Step::Return, main)]].concat();
    let events =
        steps.into_iter().map(|(time, step, frame)| CallEvent { time: time * MS, step, frame, values: Vec::new() });
    trace.trace.calls = Some(std::sync::Arc::new(Recorded(events.collect())));
    (trace.run.mode, trace.run.duration) = (Mode::Trace, 100 * MS);

    Selection { time: TimeRange { start: 20 * MS, end: 60 * MS }, ..Selection::default() }.apply(&mut trace).unwrap();
    assert_eq!(functions(&trace), ["f 25 25", "main 15 40"]);
    let f = rows_by(&trace, Grain::Function, &Choice::default()).remove(0);
    assert_eq!((f.own.count, f.mean()), (2, Some(5 * MS)));
    let slices = timeline::slices(&trace, 2);
    assert_eq!(slices.iter().map(|it| (it.start / MS, it.total.weight / MS)).collect::<Vec<_>>(), [(20, 20), (40, 20)]);
}

#[test]
fn skipped_frames_are_charged_to_their_callers() {
    let mut whole =
        profile(&[("main;script;libc!sort;compare+less", 4), ("main;script;libc!free", 2), ("libc!exit", 1)]);
    whole.functions.iter_mut().filter(|it| it.name == "script").for_each(|it| it.language = Language::Python);
    let patterns = |text| vec![Regex::new(text).unwrap()];
    let none = Skipping::default;
    for (skipping, hot) in [
        (Skipping { no_inline: true, ..none() }, ["compare 4 4", "free 2 2"]),
        (Skipping { no_native: true, ..none() }, ["script 6 6", "exit 1 1"]),
        (Skipping { skip_library: patterns("libc"), ..none() }, ["less 4 4", "script 2 6"]),
        (Skipping { skip: patterns("less|compare"), ..none() }, ["sort 4 4", "free 2 2"]),
    ] {
        let mut profile = whole.clone();
        skipping.apply(&mut profile);
        assert_eq!(functions(&profile)[..2], hot);
    }

    whole.run.mode = Mode::Trace;
    Skipping { skip: patterns("free"), ..none() }.apply(&mut whole);
    let script = rows_by(&whole, Grain::Function, &Choice::default()).remove(1);
    assert_eq!((script.label.name.as_str(), script.own.weight, script.own.count), ("script", 2 * MS, 0));
}

#[test]
fn live_memory_has_a_peak_an_end_and_a_timeline() {
    let whole = allocations(&[("leak", 10, 1, None), ("big", 100, 2, Some(4)), ("late", 50, 4, Some(9))]);
    assert_eq!(heap::peak(&heap::levels(&whole, &whole.samples)), heap::Level { time: 2 * MS, bytes: 110 });
    for (moment, end, bytes) in [(Moment::Peak, u64::MAX, 110), (Moment::End, u64::MAX, 10), (Moment::End, 5 * MS, 60)]
    {
        let mut profile = whole.clone();
        Selection { live: Some(moment), time: TimeRange { start: 0, end }, ..Selection::default() }
            .apply(&mut profile)
            .unwrap();
        assert_eq!(profile.total(), bytes);
    }
    let slices = timeline::slices(&whole, 4);
    let figures: Vec<_> =
        slices.iter().map(|slice| (slice.start / MS, slice.total.weight, slice.live.unwrap())).collect();
    assert_eq!(figures, [(0, 10, 10), (2, 100, 110), (4, 50, 60), (6, 0, 60), (8, 0, 60)]);
}

#[test]
fn a_collector_with_its_own_threads_is_one_row() {
    let mut profile = profile(&[("main;f;collect", 2), ("main;f", 5), ("start;mark", 2), ("start;sweep", 1)]);
    profile.samples[0].activity = Activity::Gc;
    profile.samples[2..].iter_mut().for_each(|sample| sample.activity = Activity::GcThread);
    merge_collector_threads(&mut profile);
    assert_eq!(functions(&profile), ["f 5 7", "[garbage collector threads] 3 3", "collect 2 2", "main 0 7"]);
    assert_eq!(table(&profile, Grain::Function, &keep("(and (thresh-gc 20) (thresh 40))")), ["f 5 7"]);
}

#[test]
fn a_diff_pairs_by_name_and_tells_change_from_noise() {
    let before = profile(&[("v1!slow", 1000), ("v1!steady", 1000), ("v1!gone", 400)]);
    let after = profile(&[("v2!slow", 1500), ("v2!steady", 1050), ("v2!new", 2)]);
    let how = Comparison::default();
    let diff = fixture::diff(&before, &after, how);
    let rows: Vec<_> =
        diff.rows.iter().map(|it| (it.label.name.as_str(), it.growth as i64 / MS as i64, it.is_noise())).collect();
    assert_eq!(rows, [("slow", 500, false), ("gone", -400, false), ("steady", 50, true), ("new", 2, true)]);
    assert_eq!(diff.regressions(1.0, true).map(|it| it.label.name.as_str()).collect::<Vec<_>>(), ["slow"]);
    assert_eq!(diff.regressions(21.0, true).count(), 0);

    let doubled = profile(&[("v1!slow", 2000), ("v1!steady", 2000), ("v1!gone", 800)]);
    assert_eq!(fixture::diff(&before, &doubled, how).regressions(50.0, true).count(), 1);
    let shares = fixture::diff(&before, &doubled, Comparison { normalise: true, ..how });
    assert!(shares.rows.iter().all(|row| row.growth == 0.0) && shares.regressions(0.0, true).count() == 0);
}

#[test]
fn a_diff_keeps_apart_the_rows_that_a_report_does() {
    let mut run = profile(&[("f:5", 8), ("f:6", 4), ("libc!f:5", 2), ("f:7", 1)]);
    // A second instruction of line 5.
    run.frames[3].places[0].line = Some(5);
    for (grain, expected) in
        [(Grain::Instruction, &[1, 2, 4, 8][..]), (Grain::Line, &[2, 4, 9]), (Grain::Function, &[2, 13])]
    {
        let how = Comparison { grain, ..Comparison::default() };
        let mut weights: Vec<_> = fixture::diff(&run, &run, how).rows.iter().map(|row| row.after / MS).collect();
        weights.sort_unstable();
        assert_eq!(weights, expected, "{grain:?}");
    }
}

fn labelled() -> Profile {
    let mut profile = profile(&[("main;a", 1), ("main;b", 2), ("main;a", 4), ("main", 8)]);
    label(&mut profile, 0, "tenant=red route=/x");
    label(&mut profile, 1, "tenant=red route=/y state=queued");
    label(&mut profile, 2, "tenant=blue route=/x");
    profile
}

fn twice(profile: Profile) -> Profile {
    let mut sum = Sum::default();
    [profile.clone(), profile].into_iter().for_each(|profile| sum.add(profile).unwrap());
    sum.finish().unwrap()
}

#[test]
fn any_label_groups_rows_trees_and_sums() {
    let by = |profile: &Profile, key| table(profile, Grain::Label(key), &Choice::default());
    assert_eq!(by(&labelled(), "tenant"), ["[no tenant] 8 8", "blue 4 4", "red 3 3"]);
    assert_eq!(by(&labelled(), "state"), ["running 13 13", "queued 2 2"]);
    assert_eq!(by(&twice(labelled()), "route"), ["[no route] 16 16", "/x 10 10", "/y 4 4"]);
    let tree = ["[no route] 8", ".main 8", "/x 5", ".main 5", "..a 5", "/y 2", ".main 2", "..b 2"];
    assert_eq!(sketch(&outline::callees(&CallTree::by(&labelled(), Grain::Label("route")), WHOLE)), tree);
    let mut nested = labelled();
    nest_in_groups(&mut nested, Grain::Label("route"));
    assert_eq!(sketch(&outline::callees(&CallTree::of(&nested), WHOLE)), tree);
}

#[test]
fn tests_of_one_key_are_alternatives_and_those_of_two_must_both_pass() {
    for (tests, weight) in [
        (&[("tenant", Some("red"))][..], 3),
        (&[("tenant", Some("red")), ("tenant", Some("blue"))], 7),
        (&[("tenant", Some("red")), ("route", Some("/x"))], 1),
        (&[("Tenant", None)], 7),
        (&[("tenant", Some(""))], 8),
    ] {
        let labels = tests.iter().map(|&(key, value)| LabelTest { key: key.into(), value: value.map(String::from) });
        let mut profile = labelled();
        Selection { labels: labels.collect(), ..Selection::default() }.apply(&mut profile).unwrap();
        assert_eq!(profile.total() / MS, weight, "{tests:?}");
    }
}

#[test]
fn processes_go_by_their_command_lines() {
    let by = |profile: &Profile, grain| table(profile, grain, &Choice::default());
    assert_eq!(by(&build(), Grain::Process)[..2], ["cc1 -quiet big.c 78 78", "cc -c small.c 30 30"]);
    assert_eq!(by(&build(), Grain::Command), ["cc1 78 78", "cc 34 34", "ld 17 17", "make 4 4"]);
    assert_eq!(by(&twice(build()), Grain::Process)[..2], ["cc1 -quiet big.c 156 156", "cc -c small.c 60 60"]);
    assert_eq!(by(&twice(build()), Grain::Thread)[..2], ["cc1 156 156", "cc 68 68"]);

    let mut whole = build();
    whole.processes[6].title = Some("ld: writing".into());
    for (pattern, weight) in [(r"big\.c", 79), ("writing", 17), ("^cc$", 34)] {
        let mut profile = whole.clone();
        let processes = vec![Who::Name(Regex::new(pattern).unwrap())];
        Selection { processes, ..Selection::default() }.apply(&mut profile).unwrap();
        assert_eq!(profile.total() / MS, weight, "{pattern}");
    }
}

#[test]
fn a_wait_is_clipped_to_a_range_and_spread_over_a_timeline() {
    let whole = real_time(&[("main;work", 0, 50), ("main;sleep", 50, 400), ("main;work", 450, 40)]);
    for (start, end, rows) in [(100, 200, "sleep 100 100"), (400, 480, "sleep 50 50")] {
        let mut profile = whole.clone();
        let time = TimeRange { start: start * MS, end: end * MS };
        Selection { time, ..Selection::default() }.apply(&mut profile).unwrap();
        assert_eq!(functions(&profile)[0], rows);
    }
    let blocked: Vec<u64> = timeline::slices(&whole, 5).iter().map(|slice| slice.total.blocked / MS).collect();
    assert_eq!(blocked, [50, 100, 100, 100, 50]);
}

#[test]
fn a_trace_viewer_gets_a_wait_at_its_place_and_nothing_after_the_end() {
    // Each run's samples weigh more than the time that it had.
    let mut profile = real_time(&[("work", 0, 50), ("sleep", 50, 400), ("more", 450, 40)]);
    profile.samples[0].weight = 70 * MS;
    profile.samples[2].weight = 60 * MS;
    let timeline = super::calls::Timeline::new(&profile, &super::calls::Filter::default());
    let slices = timeline.slices(ThreadId::new(0)).map(Result::unwrap);
    let drawn: Vec<String> = slices
        .filter_map(|it| Some(format!("{} {}..{}", timeline.names[it.name], it.began? / MS, it.time / MS)))
        .collect();
    assert_eq!(drawn, ["work 0..50", "[blocked] 50..450", "sleep 50..450", "more 450..490"]);
}

#[test]
fn a_row_of_few_samples_is_marked_unless_it_was_measured() {
    let marks = |profile: &Profile| {
        let rows = rows_by(profile, Grain::Function, &Choice::default());
        rows.iter().map(|row| row.has_few_samples(&profile.run)).collect::<Vec<_>>()
    };
    let mut sampled = profile(&[("one_heavy_sample", 500), ("ten", 10), ("nine", 9)]);
    sampled.samples[0].count = 1;
    assert_eq!(marks(&sampled), [true, false, true]);
    assert_eq!(marks(&real_time(&[("sleep", 0, 400), ("work", 400, 3)])), [false, true]);
}

#[test]
fn a_measured_total_counts_what_no_sample_does() {
    let run = |cpu_time: u64| {
        let mut run = profile(&[("work", 100)]);
        run.run.cpu_time = Some(cpu_time * MS);
        run
    };
    let diff = fixture::diff(&run(101), &run(118), Comparison::default());
    assert!(diff.measured && !diff.whole.is_noise());
    assert_eq!(diff.regressions(5.0, true).map(|it| it.label.name.as_str()).collect::<Vec<_>>(), ["the total"]);
    let diff = fixture::diff(&run(101), &run(500), Comparison::default());
    assert_eq!((diff.rows[0].label.name.as_str(), diff.rows[0].after), ("[unsampled, as in the kernel]", 400 * MS));
}

#[test]
fn several_runs_are_judged_by_their_spread() {
    let side = |weights: [u64; 4]| weights.map(|weight| fixture::trial(&profile(&[("work", weight)]), Grain::Function));
    let regressions = |before, after| {
        Diff::of(&side(before), &side(after), Comparison::default()).unwrap().regressions(5.0, true).count()
    };
    assert_eq!(regressions([10_000, 10_100, 9_900, 10_000], [11_000, 11_100, 10_900, 11_000]), 2);
    assert_eq!(regressions([8_000, 12_000, 9_000, 11_000], [9_000, 13_000, 10_000, 12_000]), 0);
}
