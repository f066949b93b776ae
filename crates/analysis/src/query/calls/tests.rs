//! Filters, sums and timelines, on traces that are written as text.

use std::sync::Arc;

use super::*;
use emberprof_model::pattern::{Pattern, Syntax};
use emberprof_model::*;

#[derive(Debug)]
struct InMemory(Vec<Vec<CallEvent>>);

impl CallSource for InMemory {
    fn events(&self, thread: ThreadId) -> CallEvents<'_> {
        Box::new(self.0[thread.index()].iter().cloned().map(Ok))
    }
}

fn frame(builder: &mut Builder, names: &str) -> FrameId {
    let object = builder.object(CodeObject { library: "prog".to_owned(), ..CodeObject::default() });
    let mut place =
        |name: &str| Place::in_function(builder.function(Function { name: name.into(), ..Function::default() }));
    let places = names.rsplit('+').map(&mut place).collect();
    builder.named_frame(Frame { object, address: 0x1000, kind: FrameKind::Exact, places })
}

/// A trace with a thread for each script. A name enters a call, `.` returns and `!` unwinds, each a microsecond
/// after the step before, and a number lets that many more pass. Calls that are left open are unwound at the end.
pub fn trace(scripts: &[&str]) -> Profile {
    let mut builder = Builder::new(Run { mode: Mode::Trace, command: vec!["./prog".into()], ..Run::default() });
    let mut threads = Vec::new();
    for (script, tid) in scripts.iter().zip(100..) {
        builder.thread(Thread::new(100, tid, format!("t{tid}"), "prog"));
        let (mut events, mut open, mut time) = (Vec::new(), Vec::new(), 0);
        let mut words = script.split(' ');
        while let Some(word) = words.next().or((!open.is_empty()).then_some("!")) {
            time += 1000 * word.parse().unwrap_or(1);
            let (step, frame) = match word {
                _ if word.parse::<u64>().is_ok() => continue,
                "." => (Step::Return, open.pop().unwrap()),
                "!" => (Step::Unwind, open.pop().unwrap()),
                name => (Step::Enter, frame(&mut builder, name)),
            };
            open.extend(step.opens().then_some(frame));
            events.push(CallEvent { time, step, frame, values: Vec::new() });
        }
        threads.push(events);
    }
    builder.profile.trace.calls = Some(Arc::new(InMemory(threads)));
    builder.finish()
}

const ABC: &str = "main a b c 10 . . d . . b c . . .";

fn chosen(script: &str, rules: &[(&str, Action)], filter: Filter) -> String {
    let rule = |&(text, action): &(&str, Action)| Rule {
        pattern: Pattern::new(text, Syntax::Regex).unwrap(),
        library: String::new(),
        action,
    };
    let profile = trace(&[script]);
    let calls = Calls::select(&profile, &Filter { rules: rules.iter().map(rule).collect(), ..filter }).unwrap();
    let names = Names::new(&profile, false);
    let word = |event: Event| match event.step {
        Step::Enter => names.of(event.frame).to_owned(),
        Step::Resume => format!("+{}", names.of(event.frame)),
        _ if event.unfinished => "?".to_owned(),
        Step::Unwind => "!".to_owned(),
        _ => ".".to_owned(),
    };
    calls.in_order().map(|event| word(event.unwrap())).collect::<Vec<_>>().join(" ")
}

#[test]
fn filters_mean_what_they_do_in_uftrace() {
    let (all, depth) = (Filter::default, |depth| Filter { depth: Some(depth), ..Filter::default() });
    for (rules, filter, expected) in [
        (&[("b", Action::Only)][..], all(), "b c . . b c . ."),
        (&[("b", Action::Exclude), ("c", Action::Only)], all(), ""),
        (&[("a", Action::Exclude)], all(), "main b c . . ."),
        (&[("b", Action::Hide)], depth(3), "main a c . d . . c . ."),
        (&[("d", Action::Callers)], all(), "main a d . . ."),
        (&[("main", Action::Only), ("b", Action::Only)], depth(1), "main b . b . ."),
        (&[("a", Action::Depth(2))], all(), "main a b . d . . b c . . ."),
        (&[], Filter { least: 5000, ..all() }, "main a b c . . . ."),
        (&[("a", Action::Least(0))], Filter { least: 99_000, ..all() }, "main a b c . . d . . ."),
        (&[], Filter { range: Some(6000..17_500), ..all() }, "+main +a +b +c . . d ? ? ?"),
        (&[("d", Action::Keep)], Filter { least: 99_000, ..all() }, "main a d . . ."),
        (&[("c", Action::Off), ("d", Action::On)], all(), "main a b ? ? ? +main +a d . . b ? ?"),
        (&[("d", Action::On)], Filter { starts_off: true, ..all() }, "+main +a d . . b c . . ."),
        (&[("b", Action::Only)], Filter { max_depth: Some(1), ..all() }, "b . b ."),
        (&[], Filter { range: Some(6000..7000), ..all() }, "+main +a +b +c ? ? ? ?"),
    ] {
        assert_eq!(chosen(ABC, rules, filter), expected, "{rules:?}");
    }
    assert_eq!(chosen("main a b ! ! c exit", &[], all()), "main a b ! ! c exit ? ? ?");
}

#[test]
fn recursion_counts_once_and_hidden_callees_are_not_self_time() {
    let profile = trace(&["f f 10 g 4 . . ."]);
    let names = Names::new(&profile, false);
    let of_f = |filter| {
        let calls = Calls::select(&profile, &filter).unwrap();
        let totals = TimedTree::of(&calls, &calls.threads, &names).unwrap().functions()[&FrameId::new(0)];
        (totals.calls, totals.time, totals.own.sum)
    };
    assert_eq!(of_f(Filter::default()), (2, 19_000, 14_000));
    assert_eq!(of_f(Filter { depth: Some(1), ..Filter::default() }), (1, 19_000, 2000));
    assert_eq!(of_f(Filter { least: 6000, ..Filter::default() }), (2, 19_000, 19_000));
}

fn drawn(timeline: &Timeline, cut: Cut) -> String {
    let slices = timeline.slices_after(cut, ThreadId::new(0)).map(Result::unwrap);
    let word =
        |slice: Slice| slice.began.map_or(timeline.names[slice.name].clone(), |began| (slice.time - began).to_string());
    slices.map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_budget_keeps_the_longest_calls() {
    let profile = trace(&[ABC]);
    let timeline = Timeline::new(&profile, &Filter::default());
    let cut = timeline.cut(55, |_, _, _| 10).unwrap();
    assert_eq!((cut.kept, cut.dropped), (5, 2));
    assert_eq!(drawn(&timeline, cut), "main a b c 11000 13000 17000 b 3000 23000");
    assert_eq!(timeline.cut(70, |_, _, _| 10).unwrap().dropped, 0);
}

#[test]
fn the_longest_calls_come_in_order_with_their_callers() {
    let profile = trace(&[ABC, "x 11 . y ."]);
    let (calls, names) = (Calls::select(&profile, &Filter::default()).unwrap(), Names::new(&profile, false));
    let longest = |most| {
        let (spans, cut) = calls.longest(most).unwrap();
        let words: Vec<_> = spans.iter().map(|span| format!("{}{}", names.of(span.frame), span.depth)).collect();
        (words.join(" "), cut.dropped)
    };
    assert_eq!(longest(9), ("main0 a1 b2 c3 d2 b1 c2 x0 y0".into(), 0));
    assert_eq!(longest(7), ("main0 a1 b2 c3 b1 x0".into(), 3));
    assert_eq!(longest(2), ("main0 a1".into(), 7));
}

#[test]
fn samples_become_slices_as_wide_as_their_weight() {
    let mut builder = Builder::default();
    let thread = builder.thread(Thread::default());
    let samples = [(10, "main a"), (21, "main a+inlined"), (29, "main a b"), (41, "main"), (90, "main"), (99, "b")];
    for (time, names) in samples {
        let frames: Vec<_> = names.split(' ').map(|name| frame(&mut builder, name)).collect();
        let end = if names == "b" { StackEnd::BadMemory } else { StackEnd::Root };
        let stack = builder.stack(frames);
        builder.sample(Sample { end, ..Sample::new(thread, time, stack, 10) });
    }
    let profile = builder.finish();
    assert_eq!(
        drawn(&Timeline::new(&profile, &Filter::default()), Cut::default()),
        "main a inlined 10 b 10 30 40 main 10 [cut: unreadable or inconsistent frame] b 10 10"
    );
}

#[test]
fn very_deep_calls_take_no_recursion() {
    let profile = trace(&[&["f"; 200_000].join(" ")]);
    let calls = Calls::select(&profile, &Filter { least: 1, range: Some(5..u64::MAX), ..Filter::default() }).unwrap();
    let tree = TimedTree::of(&calls, &calls.threads, &Names::new(&profile, false)).unwrap();
    assert_eq!(tree.below(FrameId::new(0)).1.functions()[&FrameId::new(0)].calls, 200_000);
}
