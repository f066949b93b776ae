//! `diff --fail-above` and `compare` as a build's gate.

use crate::support::Scratch;

#[test]
fn time_in_the_kernel_and_a_failed_or_empty_run_do_not_pass() {
    let scratch = Scratch::new();
    for (name, command) in [
        ("small", "dd if=/dev/urandom of=/dev/null bs=1M count=20"),
        ("large", "dd if=/dev/urandom of=/dev/null bs=1M count=200"),
        ("failed", "sh -c 'dd if=/dev/urandom of=/dev/null bs=1M count=40; exit 3'"),
    ] {
        scratch.attempt(&format!("emberprof record -q -o {name} -- {command}"));
    }
    for (arguments, cause) in [
        ("small large", "the total grew by"),
        ("large failed", "failed: its program ended with status 3"),
        ("large large --focus nothing", "it has no samples"),
    ] {
        let message = scratch.refused(&format!("emberprof diff --fail-above 5 {arguments}"), 1);
        assert!(message.contains(cause), "{arguments}: {message}");
    }
    scratch.run("emberprof diff --fail-above 5 large failed --ignore-status");
}

#[test]
fn several_runs_a_side_are_judged_by_their_spread() {
    let scratch = Scratch::new();
    for (side, weights) in [("a", [99, 100, 101]), ("slow", [119, 120, 121]), ("wild", [80, 120, 160])] {
        for (run, weight) in weights.iter().enumerate() {
            scratch.write(&format!("{side}{run}"), format!("main;work {weight}000\n"));
        }
    }
    let judge =
        |side| scratch.attempt(&format!("emberprof diff --fail-above 5 --markdown --before a? --after {side}?"));
    let slow = judge("slow");
    assert!(slow.status == 1 && slow.stdout.contains("| ` work ` | 100,000 | 120,000 | +20,000 |"), "{slow:?}");
    let wild = judge("wild");
    assert!(wild.status == 0 && wild.stderr.contains("leaves a growth of 5% possible"), "{wild:?}");
}

#[test]
fn folded_text_with_two_counts_is_both_sides_packed_or_not() {
    let scratch = Scratch::new();
    scratch.write("both", "main;parse 300 100\r\nmain;emit 100 700\r\n");
    scratch.run("gzip -k both");
    for file in ["both", "both.gz"] {
        let diff = scratch.json(&format!("emberprof diff --json {file}"));
        assert_eq!((diff["before"].as_u64(), diff["functions"][0]["change"].as_u64()), (Some(400), Some(600)));
        assert_eq!(scratch.json(&format!("emberprof report --json {file}"))["total"], 800);
    }
    assert!(scratch.refused("echo 'main 1' | emberprof diff -", 2).contains("name AFTER too"));
}

#[test]
fn compare_runs_two_commands_in_turns_until_it_is_settled() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    let outcome = scratch.attempt(
        "emberprof compare --json --fail-above 50 'printf a >> turns; ./shares 1 0 5' 'printf b >> turns; ./shares 1 0 30'",
    );
    assert!(outcome.status == 1 && outcome.stderr.contains("the total grew"), "{outcome:?}");
    let turns = scratch.run("cat turns");
    assert!(turns.starts_with("abbaabbaab") && turns.len() < 100, "{turns}");
    assert!(scratch.refused("emberprof compare './shares 1 0 5' 'exit 3'", 1).contains("status 3"));
}
