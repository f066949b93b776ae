use std::io::{self, Write};

use serde_json::{Value, json};

use super::{firefox, folded, html, pprof, svg};
use crate::import;
use crate::query::rows::rows;
use crate::query::tree::CallTree;
use emberprof_model::*;

const ODD_NAME: &str = "<b>&[u8; 4]\n\x1b 12";

/// Two threads, with an inlined call, a blocked sample, a cut stack and an empty one.
fn example() -> Profile {
    let command = vec!["./app".to_owned(), "two words".to_owned()];
    let mut builder = Builder::new(Run { mode: Mode::Wall, command, duration: 9_000, ..Run::default() });
    let (library, path, build_id) = ("app".to_owned(), Some("/bin/app".to_owned()), Some("ab12".to_owned()));
    let object = builder.object(CodeObject { kind: ObjectKind::Binary, library, path, build_id, ..Default::default() });
    let file = Some(builder.file("app.c"));
    let mut frame = |address, names: &[&str]| {
        let place = |(name, line): (&&str, u32)| {
            let function = Function { name: name.to_string(), library: "app".into(), file, ..Function::default() };
            Place { function: builder.function(function), file, line: Some(line), bytecode: None }
        };
        let places = names.iter().zip(1..).map(place).collect();
        builder.named_frame(Frame { object, address, kind: FrameKind::Exact, places })
    };
    let (main, work, odd) = (frame(0x10, &["main"]), frame(0x20, &["inner", "work"]), frame(0x30, &[ODD_NAME]));
    let [first, second] = [(7, "app"), (8, "pool")].map(|(tid, name)| builder.thread(Thread::new(7, tid, name, "app")));
    for (time, (thread, frames, end, activity)) in (1..).zip([
        (first, vec![main, work], StackEnd::Root, Activity::Running),
        (first, vec![main, odd], StackEnd::Root, Activity::Blocked),
        (second, vec![work], StackEnd::NoUnwindInfo, Activity::Running),
        (second, vec![], StackEnd::BadMemory, Activity::Gc),
    ]) {
        let stack = builder.stack(frames);
        builder.sample(Sample { end, activity, ..Sample::new(thread, time * 2_000, stack, time * 250) });
    }
    builder.finish()
}

fn written(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    bytes
}

fn as_folded(profile: &Profile) -> String {
    String::from_utf8(written(|out| folded::write(profile, out))).unwrap()
}

#[test]
fn folded_text_expands_inlines_and_marks_cuts() {
    insta::assert_snapshot!(as_folded(&example()), @r"
    [cut: no unwind information];work;inner 750
    [cut: unreadable or inconsistent frame];[no stack] 1000
    main;<b>&[u8: 4]\n\u{1b} 12 500
    main;work;inner 250
    ");
}

#[test]
fn pprof_reads_back_with_all_but_times() {
    let before = example();
    let after = import::pprof::read(&written(|out| pprof::write(&before, out))).unwrap();
    assert_eq!(as_folded(&after), as_folded(&before));
    assert_eq!((after.run.mode, &after.run.command, after.run.duration), (Mode::Wall, &before.run.command, 9_000));
    assert_eq!((&after.objects[0], &after.threads), (&before.objects[0], &before.threads));
    let states = |profile: &Profile| profile.samples.iter().map(|it| (it.activity, it.end)).collect::<Vec<_>>();
    assert_eq!(states(&after), states(&before));
    let leaf = &after.frames[after.stacks.leaf(after.samples[0].stack).unwrap()];
    assert_eq!((leaf.address, leaf.places.iter().map(|it| it.line).collect()), (0x20, vec![Some(1), Some(2)]));
}

#[test]
fn firefox_gets_each_sample_with_its_time_weight_and_stack() {
    let json: Value = serde_json::from_slice(&written(|out| firefox::write(&example(), "app", out))).unwrap();
    let (thread, samples) = (&json["threads"][0], &json["threads"][0]["samples"]);
    assert_eq!((&samples["weight"], &samples["weightType"]), (&json!([0.00025, 0.0005]), &json!("tracing-ms")));
    assert_eq!((&samples["timeDeltas"], &samples["stack"]), (&json!([0.002, 0.002]), &json!([2, 3])));
    assert_eq!(thread["stackTable"]["prefix"], json!([null, 0, 1, 0]));
    assert_eq!(thread["stringArray"], json!(["main", "app.c", "work", "inner", ODD_NAME]));
    assert_eq!(
        (&thread["funcTable"]["name"], &thread["funcTable"]["fileName"]),
        (&json!([0, 2, 3, 4]), &json!([1, 1, 1, 1]))
    );
    assert_eq!(
        (&thread["frameTable"]["func"], &thread["frameTable"]["line"]),
        (&json!([0, 1, 2, 3]), &json!([1, 2, 1, 1]))
    );
}

#[test]
fn firefox_gets_one_function_for_all_its_lines() {
    let profile = crate::query::fixture::profile(&[("main:1;f:5", 1), ("main:2;f:5", 1), ("main:2;f:6", 1)]);
    let json: Value = serde_json::from_slice(&written(|out| firefox::write(&profile, "app", out))).unwrap();
    let frames = &json["threads"][0]["frameTable"];
    assert_eq!((&frames["func"], &frames["line"]), (&json!([0, 1, 0, 1]), &json!([1, 5, 2, 6])));
}

#[test]
fn svg_keeps_a_name_whole_and_as_text() {
    let svg = String::from_utf8(written(|out| svg::write(&example(), "<i>\x1b", out))).unwrap();
    assert!(svg.contains(r"<title>&lt;b&gt;&amp;[u8; 4]\n\u{1b} 12 (500 ns, 20.00%)</title>"));
    assert!(svg.contains(r"&lt;i&gt;\u{1b}") && svg.contains("<title>all (2,500 ns, 100%)"));
}

/// Random stacks of a few functions, in order of time.
fn bushy(samples: u64) -> Profile {
    let mut random = fastrand::Rng::with_seed(1);
    let mut line = |_| {
        let names: Vec<_> = (0..random.usize(1..12)).map(|_| format!("f{}", random.u32(1..).leading_zeros())).collect();
        format!("{} {}\n", names.join(";"), random.u8(1..))
    };
    let mut profile = import::folded::read((0..samples).map(&mut line).collect::<String>().as_bytes()).unwrap();
    profile.samples.iter_mut().zip(0..).for_each(|(sample, time)| sample.time = time);
    profile
}

#[test]
fn a_page_that_drops_detail_says_so_and_keeps_every_functions_figures() {
    let (profile, limits) = (bushy(20_000), html::Limits { nodes: 300, samples: 15_000, calls: 0 });
    let options =
        html::Options { title: "", base: None, selection: Default::default(), sources: None, values: false, limits };
    let page = serde_json::to_value(html::Page::new(&profile, &options).unwrap()).unwrap();
    let numbers = |list: &Value| serde_json::from_value::<Vec<usize>>(list.clone()).unwrap();
    let (sites, functions) = (numbers(&page["nodes"]["site"]), numbers(&page["sites"]["function"]));
    let (nodes, weights) = (numbers(&page["tracks"][0]["nodes"][0]), numbers(&page["tracks"][0]["weight"]));
    assert!(sites.len() <= 300 && nodes.len() < 20_000, "{} nodes, {} samples", sites.len(), nodes.len());

    for row in rows(&CallTree::of(&profile)) {
        let function =
            page["functions"].as_array().unwrap().iter().position(|it| it["name"] == row.label.name).unwrap();
        let own = nodes.iter().zip(&weights).filter(|&(&node, _)| functions[sites[node]] == function);
        assert_eq!(own.map(|(_, &weight)| weight as u64).sum::<u64>(), row.own.weight);
        assert_eq!(page["variants"][0]["totals"][function], row.total.weight);
    }
    let notes = page["summary"]["notes"].to_string();
    assert!(notes.contains("[frames omitted]") && notes.contains("rounded down"), "{notes}");
}

#[test]
fn pprof_keeps_every_label() {
    let mut before = example();
    crate::query::fixture::label(&mut before, 0, "state=queued lock=cache");
    let after = import::pprof::read(&written(|out| pprof::write(&before, out))).unwrap();
    let labels = |profile: &Profile| {
        let of = |sample: &Sample| (sample.activity, profile.labels.of(sample.labels).cloned().collect::<Vec<_>>());
        profile.samples.iter().map(of).collect::<Vec<_>>()
    };
    assert_eq!(labels(&after), labels(&before));
}

#[test]
fn firefox_gets_a_wait_all_along_its_span() {
    let profile = crate::query::fixture::real_time(&[("sleep", 2, 3)]);
    let json: Value = serde_json::from_slice(&written(|out| firefox::write(&profile, "app", out))).unwrap();
    let samples = &json["threads"][0]["samples"];
    assert_eq!((&samples["timeDeltas"], &samples["weight"]), (&json!([2.0, 1.0, 1.0]), &json!([1.0, 1.0, 1.0])));
}
