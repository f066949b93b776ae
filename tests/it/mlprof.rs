//! `emberprof mlprof` against the output of MLton's own mlprof, and mlmon.out files in the other commands.

use std::collections::HashMap;
use std::fs;

use crate::support::{Scratch, repository};

fn case(name: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&format!("cp -r '{}'/. .", repository("tests/fixtures/mlprof").join(name).display()));
    scratch
}

/// The lines of a table, with each run of rows that tie on `cur` sorted.
fn table(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.split('\n').collect();
    if let Some(rule) = lines.iter().position(|line| line.starts_with("---")) {
        let figures = lines[rule].matches(' ').count();
        let cur = |row: &str| row.split_whitespace().rev().nth(figures - 1).map(str::to_owned);
        lines[rule + 1..].chunk_by_mut(|a, b| cur(a) == cur(b)).for_each(<[&str]>::sort);
    }
    lines
}

/// The sorted statements of a graph, with each node's attributes in place of its id.
fn graph(text: &str) -> Vec<String> {
    let nodes: HashMap<&str, &str> = text.lines().filter_map(|line| line.split_once(" [shape")).collect();
    let named =
        |line: &str| line.split(' ').map(|word| *nodes.get(word).unwrap_or(&word)).collect::<Vec<_>>().join(" ");
    let mut statements: Vec<String> = text.lines().skip(1).map(named).collect();
    statements.sort();
    statements
}

#[test]
fn every_case_gives_the_table_graph_and_status_of_the_real_mlprof() {
    let mut compared = 0;
    for folder in fs::read_dir(repository("tests/fixtures/mlprof")).unwrap() {
        let scratch = case(folder.unwrap().file_name().to_str().unwrap());
        let file = |name: &str| fs::read_to_string(scratch.path(name)).ok();
        for line in file("commands.tsv").unwrap().lines() {
            let (name, arguments) = line.split_once('\t').unwrap();
            let outcome = scratch.attempt(&format!("rm -f out.dot; emberprof mlprof {arguments}"));
            let status = file(&format!("{name}.status")).map_or(0, |status| status.trim().parse().unwrap());
            assert_eq!(outcome.status, status, "{line}: {}", outcome.stderr);
            assert!(status == 0 || outcome.stderr.starts_with("emberprof: "), "{line}");
            assert_eq!(table(&outcome.stdout), table(&file(&format!("{name}.stdout")).unwrap()), "{line}");
            assert_eq!(
                file("out.dot").as_deref().map(graph),
                file(&format!("{name}.dot")).as_deref().map(graph),
                "{line}"
            );
            compared += 1;
        }
    }
    assert_eq!(compared, 75);
}

#[test]
fn files_and_lists_saved_on_windows_read_as_clean_ones() {
    let scratch = case("time-flat");
    let command = "ln -sf \"$(command -v emberprof)\" mlprof; ./mlprof -raw true -mlmon runs.txt prog mlmon.out";
    let clean = scratch.run(command);
    for name in ["runs.txt", "mlmon.out", "second.out"] {
        let text = fs::read_to_string(scratch.path(name)).unwrap();
        scratch.write(name, format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n")));
    }
    assert_eq!(scratch.run(command), clean);
}

#[test]
fn errors_name_their_cause() {
    let scratch = case("errors");
    for (arguments, cause) in [
        ("prog foreign.out", "another program or build wrote it"),
        ("prog truncated.out", "it ends after line"),
        ("unprofiled mlmon.out", "was not compiled for profiling"),
        ("words.sml mlmon.out", "cannot run words.sml"),
        ("prog -raw true", "options go before the executable"),
        ("-keep '(pred label)' prog", "(pred label)\n        ^"),
    ] {
        let message = scratch.refused(&format!("emberprof mlprof {arguments}"), 1);
        assert!(message.contains(cause), "{message}");
    }
    let tolerated = scratch.attempt("emberprof mlprof -tolerant true prog foreign.out mlmon.out");
    assert!(tolerated.status == 0 && tolerated.stderr.contains("warning: cannot read foreign.out"));
}

#[test]
fn report_diff_and_export_take_mlmon_files_with_their_program() {
    let scratch = case("alloc-stack");
    assert!(scratch.refused("emberprof report mlmon.out", 1).contains("--program"));
    let report = scratch.json("emberprof report --json --program prog mlmon.out mlmon.out");
    assert_eq!((&report["unit"], &report["total"]), (&"bytes".into(), &(2 * (27_142_824 + 5_827_056)).into()));
    let merge = &report["functions"][2];
    assert_eq!(
        (&merge["name"], &merge["gc"], &merge["line"]),
        (&"Merge.merge".into(), &(2 * 3_074_328).into(), &11.into())
    );
    let diff = scratch.json("emberprof diff --json --program prog small.out mlmon.out");
    assert_eq!(diff["functions"][0]["after"], 12_329_984);
    assert!(
        scratch.run("emberprof export --format folded --program prog mlmon.out").contains("Tree.insert 12329984\n")
    );
    assert!(
        scratch.run("emberprof export --format dot --program prog mlmon.out").contains("Tree.insert\\nsorting.sml: 23")
    );
}

#[test]
fn our_own_profiles_need_no_program_and_run_none() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    scratch.write("prog", "#!/bin/sh\ntouch ran\n");
    scratch.run("chmod +x prog; emberprof record -q -o own.data -- ./shares 3 0 10");
    for files in ["own.data", "prog own.data"] {
        let table = scratch.run(&format!("emberprof mlprof -keep '\"main |mix \"' -call-graph out.dot {files}"));
        let first_words: Vec<_> = table.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
        assert_eq!(first_words, ["function", "--------", "mix", "main"]);
        assert!(table.contains(" seconds of CPU time (0.00 seconds GC)\n"), "{table}");
    }
    assert!(fs::read_to_string(scratch.path("out.dot")).unwrap().contains("dashed") && !scratch.path("ran").exists());
}
