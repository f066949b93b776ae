//! For each kind of finding, a profile that has it and a near one that has not.

use super::*;
use crate::query::fixture::{self, MS, label, loops, profile, real_time};
use crate::render::findings::{self, Source};
use crate::render::style::TextStyle;
use emberprof_model::{Activity, Arch, Thread};

fn of_kind(profile: &Profile, kind: Kind) -> Vec<Finding> {
    explain(profile, None).into_iter().filter(|finding| finding.kind == kind).collect()
}

/// Requires that the most important finding is of this kind, at this place and with this share, and gives its text.
#[track_caller]
fn leading(profile: &Profile, kind: Kind, place: &str, percent: u32) -> String {
    let first = explain(profile, None).remove(0);
    let function = first.function.map_or("", |function| &profile.functions[function].name);
    let found = first.line.map_or(function.to_owned(), |line| format!("{function}:{line}"));
    assert_eq!((first.kind, found.as_str(), (first.share * 100.0).round() as u32), (kind, place, percent), "{first:?}");
    first.text
}

#[track_caller]
fn lacks(profile: &Profile, kind: Kind) {
    assert_eq!(of_kind(profile, kind), []);
}

/// Moves some samples to a new thread of the same process.
fn on_thread(profile: &mut Profile, samples: impl IntoIterator<Item = usize>, tid: u32, name: &str) {
    let thread = profile.threads.push(Thread::new(7, tid, name, "app"));
    samples.into_iter().for_each(|at| profile.samples[at].thread = thread);
}

#[test]
fn a_hot_line_is_the_programs_own_even_where_a_library_runs() {
    let copying = profile(&[("main:2;copy:12;libc.so.6!memcpy", 60), ("main:2;copy:11", 10), ("main:3", 30)]);
    let text = leading(&copying, Kind::Hot, "copy:12", 70);
    let expected =
        "`copy` (app.c:12) takes 70.0% of the CPU time (70.0 ms), mostly by calling `memcpy`. That line has 60.0%.";
    assert_eq!(text, expected);
}

#[test]
fn a_flat_profile_has_no_hot_function_and_names_its_main_branch() {
    let stacks: Vec<String> =
        (0..30).map(|at| format!("main:1;{}:2;f{at}:3", ["check", "parse", "check"][at % 3])).collect();
    let flat = profile(&stacks.iter().map(|stack| (stack.as_str(), 10)).collect::<Vec<_>>());
    assert!(leading(&flat, Kind::Hot, "check:2", 67).contains("No one function stands out"));
    assert_eq!(explain(&flat, None).len(), 1);
}

#[test]
fn too_few_samples_come_first_and_enough_are_not_spoken_of() {
    leading(&profile(&[("main:1", 7)]), Kind::FewSamples, "", 100);
    leading(&profile(&[]), Kind::FewSamples, "", 100);
    lacks(&profile(&[("main:1", 7)]), Kind::Hot);
    lacks(&profile(&[("main:1", 50)]), Kind::FewSamples);
    lacks(&real_time(&[("main:1", 0, 2), ("main:2;libc.so.6!sleep", 2, 500)]), Kind::FewSamples);
}

#[test]
fn a_lock_is_charged_to_what_its_holder_did() {
    let contended = |wait| {
        let mut profile = real_time(&[
            ("request:4;libc.so.6!sleep", 0, wait),
            ("request:5", 100, 100),
            ("evict:9;libc.so.6!sleep", 0, 100),
            ("innocent:20;libc.so.6!sleep", 100, 100),
        ]);
        on_thread(&mut profile, 2..4, 8, "janitor");
        label(&mut profile, 0, "wait=lock lock=cache owner=8");
        profile
    };
    let text = leading(&contended(100), Kind::Lock, "evict:9", 25);
    assert!(
        text.contains("`cache`") && text.contains("`request` (app.c:4)") && text.ends_with("in `sleep`."),
        "{text}"
    );
    lacks(&contended(5), Kind::Lock);

    let mut unowned = contended(100);
    label(&mut unowned, 0, "wait=lock lock=cache");
    assert!(leading(&unowned, Kind::Lock, ":4", 25).ends_with("was not seen."));
}

#[test]
fn a_wait_is_at_the_line_that_asked_for_it_unless_its_thread_is_idle() {
    let mut waiting = real_time(&[("fetch:6;libc.so.6!sleep", 0, 300), ("main:2", 300, 100)]);
    label(&mut waiting, 0, "wait=socket peer=127.0.0.1:5432");
    assert!(leading(&waiting, Kind::Wait, "fetch:6", 75).ends_with("(socket `127.0.0.1:5432`)."));
    label(&mut waiting, 0, "wait=condition");
    on_thread(&mut waiting, [0], 8, "pool");
    lacks(&waiting, Kind::Wait);
}

#[test]
fn time_without_a_processor_is_queued_or_throttled() {
    let starved = |time, labels| {
        let mut profile = real_time(&[("work:3", 0, 100), ("work:3", 100, time)]);
        label(&mut profile, 1, labels);
        profile
    };
    leading(&starved(300, "state=queued"), Kind::Queued, "work:3", 75);
    lacks(&starved(300, "state=queued"), Kind::Throttled);
    leading(&starved(300, "state=queued wait=cpu-quota"), Kind::Throttled, "work:3", 75);
    lacks(&starved(300, "state=queued wait=cpu-quota"), Kind::Queued);
    lacks(&starved(10, "state=queued"), Kind::Queued);
}

#[test]
fn one_thread_works_alone_only_in_a_program_that_has_other_workers() {
    // The first thread works for all of a second, and each of the others for so many twentieths of it.
    let run = |others: u32, slices: u64| {
        let stack = |slice| if slice < slices { "main:1;map:4" } else { "main:2;merge:8" };
        let mut stretches: Vec<_> = (0..20).map(|slice| (stack(slice), slice * 50, 49)).collect();
        stretches.extend((0..others).flat_map(|_| (0..slices).map(|slice| ("worker:3;map:4", slice * 50, 49))));
        let mut profile = real_time(&stretches);
        for other in 0..others {
            let first = 20 + other as usize * slices as usize;
            on_thread(&mut profile, first..first + slices as usize, 10 + other, "worker");
        }
        profile.run.duration = 1000 * MS;
        profile
    };
    leading(&run(3, 4), Kind::Serial, "merge:8", 80);
    assert_eq!(of_kind(&run(3, 4), Kind::Serial)[0].evidence.last().unwrap(), "200ms..1000ms");
    lacks(&run(3, 18), Kind::Serial);
    lacks(&run(0, 4), Kind::Serial);
}

#[test]
fn collection_names_who_allocates() {
    let collecting = |time| {
        let mut profile = profile(&[("main:1;build:5;libgc.so!collect", time), ("collector", time), ("main:2", 60)]);
        profile.samples[0].activity = Activity::Gc;
        profile.samples[1].activity = Activity::GcThread;
        profile
    };
    leading(&collecting(70), Kind::Gc, "build:5", 70);
    lacks(&collecting(2), Kind::Gc);
}

#[test]
fn a_jit_has_not_warmed_up_only_if_it_still_compiles_at_the_end() {
    let run = |compiled_at| {
        let mut profile =
            profile(&[("[java]!Shop.main:1", 100), ("[java]!Shop.main:1", 100), ("libjvm.so!compile", 200)]);
        on_thread(&mut profile, [2], 8, "C2 CompilerThre");
        profile.samples.iter_mut().zip([10, 900, compiled_at]).for_each(|(sample, time)| sample.time = time * MS);
        profile
    };
    leading(&run(800), Kind::Hot, "Shop.main:1", 50);
    assert_eq!(of_kind(&run(800), Kind::WarmUp)[0].share, 0.5);
    lacks(&run(100), Kind::WarmUp);
}

#[test]
fn time_in_the_kernel_names_its_caller_where_it_has_one() {
    let text = leading(&profile(&[("[kernel]![kernel]", 140), ("main:1", 60)]), Kind::Kernel, "", 70);
    assert!(text.contains("--kernel"), "{text}");
    let placed = profile(&[("main:1;save:7;libc.so.6!write;[kernel]!ext4_write", 70), ("main:2", 30)]);
    assert!(of_kind(&placed, Kind::Kernel)[0].text.ends_with("`save` (app.c:7) asked for 100.0% of that, in `write`."));
    lacks(&profile(&[("[kernel]![kernel]", 30), ("main:1", 270)]), Kind::Kernel);
}

#[test]
fn a_hot_loop_over_an_array_is_reported_unless_it_is_vectorised() {
    let with = |code| fixture::machine_code(Arch::X86_64, &[(code, 3, 100)]);
    for (code, verdict) in [(loops::SCALAR, "is not vectorised."), (loops::SERIAL_SUM, "multiply with a serial sum.")] {
        let found = of_kind(&with(code), Kind::ScalarLoop);
        assert!(found[0].line == Some(3) && found[0].text.ends_with(verdict), "{found:?}");
    }
    lacks(&with(loops::VECTOR), Kind::ScalarLoop);
    lacks(&with(loops::CHASE), Kind::ScalarLoop);
}

#[test]
fn steady_growth_is_told_from_a_cache_that_levels_off() {
    let leak = (0..100).map(|at| ("leak:3", 100_000, at * 10, None));
    let replaced = (0..100).map(|at| ("cache:7", 1_000_000, at * 10, Some(at * 10 + 200).filter(|&end| end < 1000)));
    // Each entry takes a fifth longer to come than the one before.
    let filling = (0..38).map(|at| ("memo:9", 100_000, 1.2f64.powi(at) as u64, None));
    let brief = (0..100).map(|at| ("scratch:5", 5_000_000, at * 10, Some(at * 10 + 1)));
    let profile = fixture::allocations(&leak.chain(replaced).chain(filling).chain(brief).collect::<Vec<_>>());
    let names = |kind| {
        Vec::from_iter(of_kind(&profile, kind).iter().map(|it| profile.functions[it.function.unwrap()].name.clone()))
    };
    assert_eq!(explain(&profile, None)[0].kind, Kind::Growth);
    assert_eq!((names(Kind::Growth), names(Kind::Plateau)), (vec!["leak".to_owned()], vec!["cache".to_owned()]));
}

#[test]
fn a_build_names_its_busiest_command_and_its_chain_and_one_program_does_not() {
    let build = fixture::build();
    assert!(leading(&build, Kind::Chain, "", 78).contains("is `cc1 -quiet big.c`, ahead of `ld -o app` (17.0 ms)"));
    assert!(of_kind(&build, Kind::Process)[0].text.contains("`cc1 -quiet big.c`, takes 58.6%"));

    let mut wrapped = fixture::build();
    wrapped.run.duration = 500 * MS;
    wrapped.processes[0].life.end = Some(500 * MS);
    lacks(&wrapped, Kind::Process);
    lacks(&wrapped, Kind::Chain);
}

#[test]
fn a_name_stays_text_in_a_sentence_and_in_a_command() {
    let profile = profile(&[("it's $(x)\x1b[2J:1", 100)]);
    let (source, mut out) = (Source { files: vec!["-a b".into()], flags: Vec::new() }, Vec::new());
    findings::write(&explain(&profile, None), &source, &TextStyle::default(), &mut out).unwrap();
    let text = String::from_utf8(out).unwrap();
    let words = shlex::split(text.lines().last().unwrap().trim_start_matches([' ', '$'])).unwrap();
    assert!(!text.contains('\x1b') && words.last().unwrap() == "./-a b", "{text}");
    assert!(regex::Regex::new(&words[words.len() - 2]).unwrap().is_match(&profile.functions[0].name), "{text}");
}
