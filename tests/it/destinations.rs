//! Where a recording goes when its file is in use, is a pipe, or is standard output.

use crate::support::{Outcome, Scratch};

#[test]
fn recordings_that_overlap_are_all_kept_and_each_reports_its_own() {
    let scratch = Scratch::new();
    scratch.run("mkfifo started release");
    let long = scratch.start("exec emberprof record -- sh -c 'echo > started; read line < release' long");
    scratch.run("cat started");
    for (name, file) in [("first", "emberprof.2.data"), ("second", "emberprof.3.data"), ("third", "emberprof.4.data")] {
        let said = scratch.attempt(&format!("emberprof record -- true {name}")).stderr;
        assert!(
            said.contains(&format!("so this one goes to {file}")) && said.contains(&format!("wrote {file}")),
            "{said}"
        );
        assert_eq!(scratch.json(&format!("emberprof info --json {file}"))["command"][1], name);
    }
    scratch.run("echo > release");
    assert_eq!(Outcome::of(long).status, 0);
    assert_eq!(scratch.json("emberprof info --json")["command"][3], "long");
    assert_eq!(scratch.run("ls -A | grep -c emberprof"), "4\n");
}

#[test]
fn ctrl_c_ends_the_wait_for_a_reader_and_a_reader_gets_the_profile() {
    let scratch = Scratch::new();
    scratch.run("mkfifo pipe");
    let outcome = scratch.attempt("timeout --preserve-status -s INT -k 60 1 emberprof record -o pipe -- touch ran");
    assert!(outcome.status == 130 && !scratch.path("ran").exists(), "{outcome:?}");
    assert_eq!(scratch.json("emberprof record -o pipe -- true 7 & emberprof info --json pipe")["command"][1], "7");
}

#[test]
fn a_dash_is_standard_output_and_the_programs_own_stays_out_of_it() {
    let scratch = Scratch::new();
    let outcome = scratch.attempt("emberprof record -o - -- echo hello | emberprof import -o - - | emberprof info -");
    assert!(outcome.stdout.contains("echo hello") && outcome.stderr == "hello\n", "{outcome:?}");
    assert_eq!(scratch.run("ls -A"), "");
}
