//! `emberprof qprof`.

use crate::support::Scratch;

/// The total of a report's first process, and the rows of all.
fn parse(report: &str) -> (u64, Vec<(&str, u64)>) {
    let total = report.lines().find_map(|line| line.strip_suffix(" total samples")?.rsplit(' ').next()?.parse().ok());
    let rows = report
        .lines()
        .filter_map(|line| line.rsplit_once(' ').and_then(|(place, count)| Some((place.trim(), count.parse().ok()?))));
    (total.unwrap_or_else(|| panic!("no heading in {report:?}")), rows.collect())
}

fn count(rows: &[(&str, u64)], place: &str) -> u64 {
    rows.iter().filter(|row| row.0.starts_with(place)).map(|row| row.1).sum()
}

#[test]
fn reports_on_standard_error_and_leaves_the_rest_to_the_program() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    let outcome =
        scratch.attempt("ln -s \"$(command -v emberprof)\" qprof; ./qprof -i1000 sh -c './shares 3 0 15; exit 3'");
    assert_eq!((outcome.status, outcome.stdout), (3, scratch.run("./shares 3 0 15")));
    let heading = format!("qprof: {}: ", scratch.path("shares").canonicalize().unwrap().display());
    let (total, rows) = parse(&outcome.stderr[outcome.stderr.find(&heading).expect(&outcome.stderr)..]);
    assert!(count(&rows, "mix") * 10 > total * 8 && count(&rows, "main") * 10 < total, "{}", outcome.stderr);
    assert_eq!(scratch.run("ls -A"), "qprof\nshares\nshares.c\n");
}

#[test]
fn variables_choose_lines_stacks_and_a_file() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    scratch.run(
        "QPROF_FILE=out QPROF_GRANULARITY=line QPROF_STACK=1 QPROF_INTERVAL=1000 emberprof qprof -v ./shares 3 0 15",
    );
    let report = scratch.run("cat out");
    let (total, rows) = parse(&report);
    assert!(
        count(&rows, "main:shares.c:") * 10 > total * 9 && count(&rows, "mix:shares.c:") * 10 > total * 8,
        "{report}"
    );
    assert!(report.lines().skip(1).all(|line| line.len() >= 73), "{report}");
}

#[test]
fn real_time_counts_sleep_and_an_event_counts_itself() {
    let scratch = Scratch::new();
    let (asleep, _) = parse(&scratch.attempt("emberprof qprof -r sleep 0.5").stderr);
    let (running, _) = parse(&scratch.attempt("emberprof qprof sleep 0.5").stderr);
    assert!(asleep >= 40 && running < 10, "{asleep} samples of real time and {running} of CPU time");
    let (faults, _) = parse(&scratch.attempt("emberprof qprof -e page-faults -i 1 true").stderr);
    assert!(faults >= 10, "{faults} page faults");
}

#[test]
fn mistakes_are_named_as_qprof_names_them() {
    let scratch = Scratch::new();
    for (arguments, named) in
        [("-g page", "function, line or instruction"), ("-z", "'-z'"), ("-q dir", "-q is not supported")]
    {
        let outcome = scratch.attempt(&format!("emberprof qprof {arguments} touch ran"));
        assert!(outcome.status == 1 && outcome.stdout.contains(named), "{outcome:?}");
    }
    assert!(!scratch.path("ran").exists());
    assert!(scratch.run("emberprof qprof -h").contains("QPROF_INTERVAL"));
    assert_eq!(scratch.run("emberprof qprof"), "");
    scratch.refused("emberprof qprof ./absent", 127);
    assert!(scratch.refused("emberprof qprof -b 10 true", 0).contains("-b has no effect"));
    let unsaved = scratch.refused("emberprof qprof -o absent/out true", 1);
    assert!(unsaved.contains("total samples") && unsaved.contains("cannot write absent/out"), "{unsaved}");
}
