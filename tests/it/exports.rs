//! `emberprof export`, read by the tools that each format is for, and pprof and folded text as input.

use serde_json::Value;

use crate::support::{Folded, Scratch};

/// pprof goes by name alone, and both the loader and the program have a `_start`.
fn figure(report: &Value, name: &str, column: &str) -> u64 {
    let rows = report["functions"].as_array().unwrap().iter();
    rows.filter(|row| row["name"] == name).map(|row| row[column].as_u64().unwrap()).sum()
}

/// Requires that `go tool pprof` has the self and total weights of `report` for each function that it lists.
fn assert_go_agrees(scratch: &Scratch, arguments: &str, report: &Value) {
    let top = scratch.run(&format!("go tool pprof -top -symbolize=none -nodefraction=0.05 {arguments}"));
    let rows: Vec<Vec<&str>> = top
        .lines()
        .skip_while(|line| !line.contains("flat%"))
        .skip(1)
        .map(|it| it.split_whitespace().collect())
        .collect();
    assert!(rows.len() >= 2, "{top}");
    for row in rows {
        let theirs = [row[0], row[3]].map(|word| word.trim_end_matches(char::is_alphabetic).parse::<u64>().unwrap());
        assert_eq!(["self", "total"].map(|column| figure(report, row[5], column)), theirs, "{top}");
    }
}

#[test]
fn a_recording_opens_in_go_tool_pprof_and_reads_back() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    scratch.run("emberprof record -q -- ./shares 3 0 10 && emberprof export -o out.pb.gz");
    let report = scratch.json("emberprof report --json");
    assert_go_agrees(&scratch, "-unit=ns out.pb.gz", &report);

    let details = scratch.run("go tool pprof -raw -symbolize=none out.pb.gz");
    let build_id = scratch.run("readelf -n shares | sed -n 's/.*Build ID: //p'");
    for expected in ["thread:[shares]", "shares.c:", &format!("/shares {}", build_id.trim())] {
        assert!(details.contains(expected), "no {expected} in {details}");
    }
    assert!(scratch.run("go tool pprof -top -symbolize=none out.pb.gz").contains("mix (inline)"));
    assert_eq!(scratch.run("emberprof export --format folded out.pb.gz"), scratch.run("emberprof export -f folded"));
}

#[test]
fn reads_gos_own_cpu_and_heap_profiles() {
    let scratch = Scratch::new();
    scratch.workload("self_profile.go");
    scratch.run("./self_profile && emberprof export heap.pprof -o again.pprof");
    assert_go_agrees(&scratch, "-unit=ns cpu.pprof", &scratch.json("emberprof report --json cpu.pprof"));

    let [all, live] = ["", "--live"].map(|flag| scratch.json(&format!("emberprof report --json {flag} heap.pprof")));
    assert_eq!((figure(&all, "main.drop", "self"), figure(&live, "main.drop", "self")), (8 << 20, 0));
    assert_go_agrees(&scratch, "-unit=B -sample_index=alloc_space heap.pprof", &all);
    assert_go_agrees(&scratch, "-unit=B -sample_index=inuse_space again.pprof", &live);
}

#[test]
fn the_extension_chooses_the_format() {
    let scratch = Scratch::new();
    scratch.write("in.txt", "main;work 3\nmain 1\n");
    for (file, format) in [
        ("a.HTML", "html"),
        ("a.svg", "svg"),
        ("a.gv", "dot"),
        ("a.folded", "folded"),
        ("a.pprof", "pprof"),
        ("a.firefox.json", "firefox"),
        ("a.json", "chrome"),
        ("a.pftrace", "perfetto"),
    ] {
        scratch
            .run(&format!("emberprof export in.txt -o {file} && emberprof export in.txt -f {format} | cmp - {file}"));
    }
    assert!(scratch.run("dot -Tsvg a.gv").contains(">work<"));
}

#[test]
fn a_refusal_leaves_the_old_output() {
    let scratch = Scratch::new();
    scratch.write("good", "main 1\n");
    scratch.write("bad", "main 1\nmain;work many\n");
    scratch.write("out.svg", "old");
    for (arguments, status, message) in [
        ("good", 2, "--format"),
        ("good -o out.png", 2, ".svg"),
        ("good -o out.svg --source", 2, "for html"),
        ("good -o out.svg --keep all", 2, "for dot"),
        ("bad -o out.svg", 1, "line 2"),
    ] {
        let said = scratch.refused(&format!("emberprof export {arguments}"), status);
        assert!(said.contains(message), "{said}");
    }
    assert_eq!(scratch.run("cat out.svg"), "old");
}

#[test]
fn every_format_takes_a_very_deep_stack_and_an_empty_profile() {
    let scratch = Scratch::new();
    scratch.write("deep", format!("main{} 5\n", ";f;g".repeat(50_000)));
    scratch.write("empty", "\n");
    for format in ["html", "svg", "dot", "folded", "pprof", "firefox", "chrome", "perfetto"] {
        scratch.run(&format!(
            "for file in deep empty; do emberprof export $file -f {format} -o $file.{format} || exit; done"
        ));
    }
    let stacks = Folded::parse(&scratch.run("emberprof export deep.pprof -f folded"));
    assert_eq!((stacks.0[0].0.len(), stacks.total()), (100_001, 5));
    assert!(
        scratch.run("cat deep.svg").contains("deeper than 1000") && scratch.run("cat empty.svg").contains("no samples")
    );
}
