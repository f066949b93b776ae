//! Profiles that no recorder wrote, whose checksums are true: `tests/fixtures/forged` with its numbers changed.

#[path = "../../src/fuzz/forge.rs"]
pub mod forge;
#[path = "../../src/fuzz/trial.rs"]
pub mod trial;

use std::fs;

use fastrand::Rng;

use crate::support::{Scratch, repository};

pub const KINDS: [&str; 4] = ["cpu", "alloc", "trace", "flat"];

/// Every name in it ends in text that would steer a terminal, a page or a shell.
pub fn fixture(kind: &str) -> String {
    fs::read_to_string(repository(&format!("tests/fixtures/forged/{kind}.txt"))).unwrap()
}

/// One of [`trial::COMMANDS`] as a line for the shell.
pub fn line(command: &str) -> String {
    format!("emberprof {}", shlex::try_join(command.split(' ')).unwrap())
}

#[test]
fn extreme_numbers_are_read_or_refused_by_every_command() {
    let (scratch, mut random, mut read) = (Scratch::new(), Rng::with_seed(1), 0);
    for (kind, command) in KINDS.iter().flat_map(|kind| trial::COMMANDS.iter().map(move |command| (kind, command))) {
        let text = trial::with_extremes(&fixture(kind), &mut random);
        scratch.write("emberprof.data", forge::from_text(&text));
        let outcome = scratch.attempt(&line(command));
        assert!(outcome.status <= 1, "`{command}` said {} of:\n{text}", outcome.stderr);
        read += usize::from(outcome.status == 0);
    }
    assert!(read > trial::COMMANDS.len(), "{read}");
}

/// The fixture with its stacks, their weights and one function's name chosen at random.
fn run_at_random(random: &mut Rng) -> String {
    let stacks: Vec<_> = (1..=20).map(|id| format!("{} {}", random.usize(..id), random.usize(..5))).collect();
    // Each sample is on the stack after that of the one before.
    let samples: Vec<_> =
        (0..20).map(|_| format!("{} 2 2 {} 1 {} 0 0", random.usize(..2), random.u32(..), random.usize(..3))).collect();
    let fixture = fixture("cpu").replace("A.g(int)", &format!("A.g{}(int)", random.usize(..2)));
    let kept: Vec<_> =
        fixture.lines().filter(|line| !line.starts_with("stacks") && !line.starts_with("samples")).collect();
    format!("{}\nstacks {}\nsamples {}", kept.join("\n"), stacks.join(","), samples.join(","))
}

#[test]
fn a_sum_does_not_depend_on_order_or_on_grouping() {
    let (scratch, mut random) = (Scratch::new(), Rng::with_seed(1));
    for _ in 0..4 {
        ["a", "b", "c"].iter().for_each(|name| scratch.write(name, forge::from_text(&run_at_random(&mut random))));
        scratch.run("emberprof import -q c a -o ca");
        let total = |file| scratch.json(&format!("emberprof report --json {file}"))["total"].as_u64().unwrap();
        assert_eq!(total("a b c"), total("a") + total("b") + total("c"));
        for view in ["export --format folded", "report --json --by line", "report --json --by thread"] {
            let sums =
                ["a b c", "c b a", "b c a", "b ca"].map(|files| scratch.run(&format!("emberprof {view} {files}")));
            assert!(sums.iter().all(|sum| *sum == sums[0]), "{view}: {sums:#?}");
        }
    }
}
