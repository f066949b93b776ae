//! perf.data as input: what `perf record` writes here, and what it would write on other machines.

mod elsewhere;

use std::fs;

use crate::support::{Folded, Scratch};

/// perf keeps a copy of each binary under `HOME`.
const RECORD: &str = "HOME=$PWD perf record -q --user-callchains -F 999 -o perf.data";
const CHAIN: [&str; 3] = ["main", "shallow", "mix"];

fn with_shares() -> Scratch {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/shares.c");
    scratch.run("gcc -O2 -g -fno-omit-frame-pointer -o shares shares.c");
    scratch
}

fn stacks(scratch: &Scratch, arguments: &str) -> Folded {
    Folded::parse(&scratch.run(&format!("emberprof export --format folded {arguments}")))
}

#[test]
fn events_of_one_unit_stay_apart_and_one_that_is_there_twice_counts_once() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    let record = |events| scratch.run(&format!("perf record -q -N -o perf.data {events} -- ./shares 1 0 20"));
    let report = |flags| scratch.json(&format!("emberprof report --json perf.data {flags}"));
    record("-e software/config=2,period=1/u -e software/config=0,period=1000000/u");
    assert!((10..10_000).contains(&report("")["total"].as_u64().unwrap()));
    assert_eq!(report("--event software/config=0/")["unit"], "nanoseconds");
    let faults = report("")["total"].as_u64().unwrap();
    record("-e page-faults/period=1/u -e page-faults/period=1/u");
    assert!(report("")["total"].as_u64().unwrap() < faults * 3 / 2);
}

#[test]
fn every_form_has_perfs_samples_and_the_right_stacks() {
    let scratch = with_shares();
    for (flags, file, chain) in [
        ("-o flat", "flat", &CHAIN[1..]),
        ("-g -o pointers", "pointers", &CHAIN[1..]),
        ("--call-graph dwarf -o dwarf", "dwarf", &CHAIN),
        ("-z --call-graph dwarf -o packed", "packed", &CHAIN),
        ("--buildid-mmap --call-graph dwarf -o ids", "ids", &CHAIN),
        ("--threads --call-graph dwarf -o folder", "folder", &CHAIN),
        ("--call-graph dwarf -o - > piped", "- < piped", &CHAIN),
    ] {
        scratch.run(&format!("{RECORD} -e cpu-clock {flags} sh -c './shares 3 0 10 > /dev/null'"));
        let periods = scratch.run(&format!("perf script -G -F period -i {file}"));
        let periods: Vec<u64> = periods.split_whitespace().map(|period| period.parse().unwrap()).collect();
        assert_eq!(scratch.json(&format!("emberprof info --json {file}"))["samples"], periods.len(), "{flags}");
        let stacks = stacks(&scratch, file);
        assert_eq!(stacks.total(), periods.iter().sum::<u64>(), "{flags}");
        stacks.assert_chain(chain, 0.7);
    }
}

#[test]
fn one_of_several_events_is_chosen() {
    let scratch = with_shares();
    for events in ["-e cpu-clock -e page-faults/period=1/", "-e '{cpu-clock,page-faults}:S'"] {
        scratch.run(&format!("{RECORD} {events} -g ./shares 3 0 10"));
        assert!(scratch.run("emberprof report perf.data 2>&1").contains("also has page-faults"), "{events}");
        stacks(&scratch, "perf.data").assert_chain(&CHAIN[1..], 0.7);
        let faults = scratch.json("emberprof report --json --event page-faults perf.data");
        assert!(faults["unit"] == "count" && (20..2000).contains(&faults["total"].as_u64().unwrap()), "{faults}");
    }
    assert!(scratch.refused("emberprof report --event cycles perf.data", 1).contains("it has cpu-clock"));
}

#[test]
fn a_rebuilt_binary_is_reported_and_not_misread() {
    let scratch = with_shares();
    scratch.run(&format!(
        "{RECORD} -e cpu-clock -g ./shares 3 0 10 && {RECORD} -e cpu-clock -B -o no-ids ./shares 3 0 10"
    ));
    scratch.run("emberprof import -q perf.data && mkdir -p root$PWD && cp shares root$PWD");
    scratch.run("gcc -O0 -g -o shares shares.c && touch -d '1 minute' shares");
    for (file, cause) in
        [("perf.data", "has changed since the recording"), ("no-ids", "was written after the recording")]
    {
        let outcome = scratch.attempt(&format!("emberprof export --format folded {file}"));
        assert!(outcome.stderr.contains(cause) && outcome.stdout.contains("shares+0x"), "{outcome:?}");
        assert_eq!(Folded::parse(&outcome.stdout).share(&["mix"]), 0.0);
        stacks(&scratch, &format!("--symfs root {file}")).assert_chain(&CHAIN[1..], 0.7);
    }
    Folded::parse(&scratch.run("HOME=$PWD emberprof export --format folded perf.data")).assert_chain(&CHAIN[1..], 0.7);

    scratch.run("rm -r shares perf.data root .debug");
    scratch.stacks().assert_chain(&CHAIN[1..], 0.7);
    assert_eq!(scratch.json("emberprof annotate --json")["regions"][0]["function"], "shallow");
}

#[test]
fn generated_code_is_named_by_its_jitdump_or_map() {
    let scratch = Scratch::new();
    scratch.write(
        "hot.js",
        "function spin() { let x = 0; for (let i = 0; i < 2e8; i++) x = (x * 31 + i) | 0; return x }\nspin()",
    );
    scratch.run(&format!("{RECORD} -e cpu-clock -k mono -g node --perf-prof hot.js"));
    assert!(stacks(&scratch, "perf.data").share(&["spin"]) > 0.4);
    assert!(
        scratch.json("emberprof annotate --json perf.data")["regions"][0]["function"]
            .as_str()
            .unwrap()
            .contains("spin")
    );

    scratch.run(&format!("{RECORD} -e cpu-clock sh -c 'echo $$ > pid; exec node --perf-basic-prof hot.js'"));
    scratch.run("mv /tmp/perf-$(cat pid).map .");
    assert!(stacks(&scratch, "perf.data").share(&["spin"]) > 0.4);
    assert!(scratch.run("rm perf-*.map; emberprof report perf.data 2>&1").contains("generated code has no names"));
}

#[test]
fn a_cut_file_gives_what_it_has() {
    let scratch = with_shares();
    // perf writes one processor's records after another's, so on several the mappings can come after the cut.
    let stay = "taskset -pc $(cut -d' ' -f39 /proc/self/stat) $$";
    scratch.run(&format!("{stay} && {RECORD} -e cpu-clock --call-graph dwarf,2048 ./shares 3 0 20"));
    let (mut file, all) = (fs::read(scratch.path("perf.data")).unwrap(), stacks(&scratch, "perf.data").total());
    scratch.write("half", &file[..file.len() / 2]);
    assert!(scratch.refused("emberprof import half", 0).contains("cut short"));
    assert!(scratch.run("emberprof report 2>&1").contains("cut short"));
    assert!((all / 4..all * 3 / 4).contains(&scratch.stacks().total()));
    scratch.stacks().assert_chain(&CHAIN, 0.7);

    // A perf that is killed never writes the size of the data.
    file[48..56].fill(0);
    scratch.write("unclosed", &file);
    assert_eq!(stacks(&scratch, "unclosed").total(), all);
    scratch.write("head", &file[..60]);
    assert!(scratch.refused("emberprof import head", 1).contains("header is cut short"));
    scratch.stacks().assert_chain(&CHAIN, 0.7);
}

#[test]
fn damaged_files_never_crash_the_reader() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    for file in elsewhere::all_kinds_of_record() {
        for _ in 0..60 {
            let mut damaged = file.clone();
            for _ in 0..random.usize(1..6) {
                let (at, byte) =
                    (random.usize(8..file.len()), random.choice([0, 1, 0x7f, 0xff, random.clone().u8(..)]).unwrap());
                damaged[at..(at + random.usize(1..=8)).min(file.len())].fill(byte);
            }
            scratch.write("damaged", damaged);
            let outcome = scratch.attempt("emberprof report damaged");
            assert!(outcome.status == 0 || outcome.status == 1, "{outcome:?}");
        }
    }
}
