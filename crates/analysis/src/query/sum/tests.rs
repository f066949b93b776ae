use super::*;
use crate::query::fixture::{MS, allocations, profile};
use crate::query::graph::Choice;
use crate::query::label::Grain;
use crate::query::rows::rows_by;

fn sum(profiles: impl IntoIterator<Item = Profile>) -> Profile {
    let mut sum = Sum::default();
    profiles.into_iter().for_each(|profile| sum.add(profile).unwrap());
    sum.finish().unwrap()
}

fn hot(profile: &Profile) -> Vec<String> {
    let rows = rows_by(profile, Grain::Function, &Choice::default());
    let hot = rows.iter().filter(|row| row.own.weight > 0);
    hot.map(|row| format!("{}!{} {}", row.label.library, row.label.name, row.own.weight / MS)).collect()
}

#[test]
fn grows_with_distinct_stacks_and_not_with_runs() {
    let run = |number: u32| {
        let mut run = profile(&[("main;f", 2), ("main;jit!g", 1), ("main;f", 1)]);
        (run.threads[0].pid, run.threads[0].tid) = (number, number);
        (run.objects[1].kind, run.objects[1].compile_id) = (ObjectKind::Jit, Some(number.into()));
        run.frames[2].address = number.into();
        run
    };
    let all = sum((0..100).map(run));
    assert_eq!(hot(&all), ["app!f 300", "jit!g 100"]);
    assert_eq!((all.samples.len(), all.stacks.count(), all.threads.len()), (2, 4, 1));
}

#[test]
fn a_renamed_binary_is_known_by_its_build_id_or_its_sources() {
    let built = |stack, build: &str| {
        let mut run = profile(&[(stack, 1)]);
        run.objects[0].build_id = Some(build.into());
        run
    };
    let same_build = [built("v1!main;v1!f", "aa"), built("copy!main;copy!f", "aa")];
    assert_eq!(hot(&sum(same_build)), ["v1!f 2"]);
    let rebuilt = [built("v1!main:1;v1!f:5", "aa"), built("v2!main:1;v2!f:7", "bb"), built("v2!f:7", "bb")];
    assert_eq!(hot(&sum(rebuilt)), ["v1!f 3"]);
    let unrelated = [built("one!main;one!f", "aa"), built("two!main;two!g;two!f", "bb")];
    assert_eq!(hot(&sum(unrelated)), ["one!f 1", "two!f 1"]);
}

#[test]
fn keeps_what_was_never_freed_apart() {
    let run = || allocations(&[("f", 10, 1, None), ("f", 100, 2, Some(3))]);
    let all = sum([run(), run()]);
    let weights: Vec<_> = all.samples.iter().map(|sample| (sample.weight, sample.freed.is_some())).collect();
    assert_eq!((weights, all.run.heap.unwrap().bytes), (vec![(20, false), (200, true)], 220));
}

#[test]
fn refuses_another_unit_and_stays_as_it_was() {
    let mut sum = Sum::default();
    sum.add(profile(&[("f", 1)])).unwrap();
    let error = sum.add(allocations(&[("g", 10, 1, None)])).unwrap_err();
    assert_eq!(error.to_string(), "it holds bytes, and what comes before it holds time; give profiles of one kind");
    assert_eq!(hot(&sum.finish().unwrap()), ["app!f 1"]);
}

#[test]
fn notes_that_differ_only_in_their_figures_are_one() {
    let run = |number| {
        let note = |text| Note { warning: false, text };
        Profile {
            notes: vec![note(format!("{number} holds")), note("libz.so.1 is stripped".into())],
            ..profile(&[("f", 1)])
        }
    };
    let texts: Vec<_> = sum((10..1010).map(run)).notes.into_iter().map(|note| note.text).collect();
    assert_eq!(texts, ["10 holds (and 999 more like this, with other figures)", "libz.so.1 is stripped"]);
}
