//! `report`, `info`, `diff` and `export --format dot`, on folded stacks and on real recordings.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::Scratch;

fn with_stacks() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("a", "main;parse;token 600\nmain;parse 100\nmain;emit;write 300\n");
    scratch.write("b", "main;parse;token 1200\nmain;parse 110\nmain;emit;write 290\n");
    scratch
}

/// The names of a report's rows, and one figure of each.
fn column(report: &Value, list: &str, field: &str) -> Value {
    report[list].as_array().unwrap().iter().map(|row| json!([row["name"], row[field]])).collect()
}

#[test]
fn files_are_summed_narrowed_and_kept() {
    let scratch = with_stacks();
    let report = |flags| scratch.json(&format!("emberprof report --json {flags}"));
    assert_eq!(report("a b")["total"], 2600);
    let kept = report("a b --keep '(pred \"token\")'");
    assert_eq!(column(&kept, "functions", "total"), json!([["token", 1800], ["parse", 2010]]));
    assert_eq!(report("a --focus parse --hide token")["total"], 100);
    assert_eq!(column(&report("a --sort total -n 2"), "functions", "self"), json!([["main", 0], ["parse", 100]]));
    assert_eq!(column(&report("a --callers --focus emit"), "tree", "depth"), json!([["emit", 0], ["main", 1]]));
    assert!(scratch.run("emberprof report a --focus emit").contains("this selection is 30.0% of the profile's 1,000"));
    assert!(scratch.attempt("emberprof report a --thread 99").stderr.contains("the selection matches no samples"));
}

#[test]
fn bad_requests_get_a_message_and_the_right_status() {
    let scratch = with_stacks();
    for (arguments, status, cause) in [
        ("report a --keep '(pred \"a(\")'", 2, "(pred \"a(\")\n          ^"),
        ("report a --keep all --by file", 2, "--keep chooses functions"),
        ("report a --time 2s..1s", 2, "ends before it starts"),
        ("report a --tree --callers", 2, "cannot be used with"),
        ("report a --live", 1, "record --alloc"),
        ("report a --timeline", 1, "no times"),
        ("report a absent", 1, "absent"),
        ("report a -o absent/out", 1, "cannot write absent/out"),
        ("report a > /dev/full", 1, "No space left"),
    ] {
        let message = scratch.refused(&format!("emberprof {arguments}"), status);
        assert!(message.contains(cause), "{arguments}: {message}");
    }
}

#[test]
fn an_empty_selection_and_a_shortened_tree_say_so() {
    let scratch = with_stacks();
    let said = |flags| scratch.attempt(&format!("emberprof report -i a {flags}")).stderr;
    assert!(said("--state blocked").contains("only `record --wall`") && said("--time 1s..").contains("has no times"));
    assert!(said("--depth 2").contains("only to --tree") && said("--tree --depth 2").is_empty());
    assert!(scratch.run("emberprof report a --tree -n 2").contains("… and 3 more"));
}

#[test]
fn diff_fails_a_build_only_past_its_threshold_and_past_noise() {
    let scratch = with_stacks();
    let diff = scratch.json("emberprof diff --json a b");
    assert_eq!(column(&diff, "functions", "noise"), json!([["token", false], ["parse", true], ["write", true]]));
    assert!(scratch.refused("emberprof diff --fail-above 50% a b", 1).contains("token grew by 60.0%"));
    scratch.run("emberprof diff --fail-above 61 a b");
    scratch.run("emberprof diff --fail-above 0 b a");
    scratch.run("emberprof diff --fail-above 0 --keep '\"parse\"' a b");
}

#[test]
fn output_fits_the_terminal_and_is_coloured_only_there() {
    let scratch = Scratch::new();
    scratch.write("long", format!("main;{} 5\n", "long".repeat(100)));
    let on_terminal = |prefix| {
        scratch.run(&format!("TERM=xterm script -qec 'stty rows 24 cols 60; {prefix} emberprof report long' /dev/null"))
    };
    assert!(on_terminal("env -u NO_COLOR").contains("\x1b["));
    let plain = on_terminal("NO_COLOR=1");
    assert!(
        plain.contains('…') && plain.lines().all(|line| line.chars().count() <= 60 && !line.contains('\x1b')),
        "{plain}"
    );
    let piped = scratch.run("emberprof report long");
    assert!(piped.contains(&"long".repeat(100)) && !piped.contains('\x1b'));
}

#[test]
fn a_stack_100_000_deep_is_reported_in_linear_space_and_a_closed_pipe_is_quiet() {
    let scratch = Scratch::new();
    scratch.write("deep", (0..100_000).map(|depth| format!("f{depth};")).collect::<String>() + "leaf 1\n");
    let tree = scratch.run("emberprof report deep --tree");
    assert!(tree.contains(" leaf\n") && tree.len() < 10_000_000);
    let outcome = scratch.attempt("{ emberprof report deep; echo $? >&2; } | head -1");
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("1 samples\n", "0\n"));
}

#[test]
fn an_output_file_is_replaced_only_by_a_whole_result() {
    let scratch = with_stacks();
    scratch.run("echo earlier > real; chmod 600 real; ln -s real link");
    scratch.refused("emberprof report absent -o link", 1);
    scratch.refused("ulimit -f 0; trap '' XFSZ; emberprof report a -o link", 1);
    assert_eq!(scratch.run("cat link; ls -A"), "earlier\na\nb\nlink\nreal\n");
    scratch.run("emberprof report a -o link");
    assert!(scratch.path("link").is_symlink() && scratch.run("cat real").contains("token"));
    assert_eq!(fs::metadata(scratch.path("real")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(
        scratch.run("emberprof report a -o new; chmod 640 real; emberprof report a -o real; stat -c %a new real"),
        "600\n640\n"
    );
    assert_eq!(scratch.run("emberprof report a -o /dev/stdout"), scratch.run("cat real"));
}

#[test]
fn graphviz_draws_names_as_text_and_dropped_functions_as_dashes() {
    let scratch = Scratch::new();
    scratch.write("odd", "main;dropped;say \"hi\\n\" <b>&\\N 5\n");
    scratch.run("emberprof export odd --keep '(not \"dropped\")' --title 'The \"title\"' -o odd.dot");
    let drawn = scratch.run("dot -Tsvg odd.dot");
    for text in [">say &quot;hi\\n&quot; &lt;b&gt;&amp;\\N</text>", ">The &quot;title&quot;</text>", "stroke-dasharray"]
    {
        assert!(drawn.contains(text), "no {text} in {drawn}");
    }
    assert!(!drawn.contains(">dropped<"));
}

#[test]
fn two_builds_of_one_program_sum_and_compare() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    scratch.run("gcc -O1 -g -o other shares.c; emberprof record -q -o b.data -- ./other 1 0 15");
    let summary = scratch.attempt("emberprof record -o a.data -- ./shares 4 0 15").stderr;
    assert!(summary.contains("wrote a.data") && summary.contains("mix (inlined)"), "{summary}");

    let total = |files| scratch.json(&format!("emberprof report --json {files}"))["total"].as_u64().unwrap();
    let both = scratch.json("emberprof report --json a.data b.data");
    assert_eq!(both["total"], total("a.data") + total("b.data"));
    let rows = both["functions"].as_array().unwrap();
    assert_eq!(rows.iter().filter(|row| row["name"] == "mix").count(), 1);
    assert_eq!(scratch.json("emberprof diff --json a.data b.data")["functions"][0]["name"], "mix");
    assert_eq!(scratch.json("emberprof report --json --by line a.data")["functions"][0]["file"], rows[0]["file"]);

    assert!(scratch.refused("emberprof report a.data -o b.data", 1).contains("it holds a recording"));
    scratch.write("counts", "main 1\n");
    assert!(scratch.refused("emberprof report a.data counts", 1).contains("give profiles of one kind"));
}
