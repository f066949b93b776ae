//! What hooks must get right on aarch64 alone. Elsewhere, `scripts/test-machine arm64` runs these.

use crate::support::Scratch;
use crate::tracing::with;

#[test]
fn hooks_keep_every_register_and_the_flags() {
    let scratch = with("registers.c");
    for flags in ["", "-A leaf@arg1/s,arg9,fparg1/80 -R leaf@retval"] {
        assert_eq!(scratch.run(&format!("emberprof trace -q {flags} -- ./registers")), "0 wrong\n");
        assert_eq!(scratch.calls("leaf"), 60_000);
    }
    assert_eq!(scratch.run("emberprof record -q -- ./registers"), "0 wrong\n");
}

#[test]
fn moved_instructions_and_landing_pads_work_as_they_did() {
    let scratch = Scratch::new();
    scratch.copy("crates/instrument/src/arch/aarch64/patch/shapes.s");
    scratch.workload("shapes.c");
    scratch.unchanged("emberprof trace", "./shapes");
    let names = ["signed_loop", "add_exclusively", "signed_calls", "padded", "mended", "veneer"];
    assert_eq!(names.map(|name| scratch.calls(name)), [1000, 1000, 2000, 4501, 1000, 0]);
}

#[test]
fn arguments_are_where_the_procedure_call_standard_has_them() {
    let replay = with("conventions.c").run("emberprof trace -q -a -- ./conventions && emberprof replay");
    for call in [
        "homogeneous({...}, 4.500000, 6);",
        "in_general_registers({...}, 3.500000, 4);",
        "by_address({...}, 2) = {...};",
        "spilled(1, 2, 3, 4, 5, 6, 7, {...}, 10) = 10;",
        "quad(1.750000, 2.500000) = -1.750000;",
    ] {
        assert!(replay.contains(call), "no {call} in {replay}");
    }
}

#[test]
fn signed_return_addresses_are_traced_sampled_and_thrown_through() {
    let scratch = with("operators.cpp");
    for protection in ["standard", "pac-ret+leaf+b-key -march=armv8.3-a"] {
        scratch.run(&format!("g++ -O2 -std=c++17 -mbranch-protection={protection} -o operators operators.cpp"));
        scratch.unchanged("emberprof trace", "./operators");
        assert_eq!(scratch.calls("after_throw"), 1);
        scratch.unchanged("emberprof record --alloc", "./operators");
        scratch.stacks().assert_chain(&["main", "keeps_array"], 0.001);
    }
}

#[test]
fn a_sleep_keeps_its_deadline_when_its_thread_is_borrowed() {
    let scratch = Scratch::new();
    // A sleep that began afresh would be asked for again, and not resumed by `restart_syscall`.
    let script = "sleep 600 & until grep -q '^115 ' /proc/$!/syscall; do sleep 0.05; done
        emberprof trace -q --duration 0.1 -p $!; while grep -q running /proc/$!/syscall; do sleep 0.05; done
        cut -d ' ' -f 1 /proc/$!/syscall; kill $!";
    assert_eq!(scratch.run(script), "128\n");
}

#[test]
fn erlangs_hello_world_becomes_a_timeline() {
    let scratch = Scratch::new();
    let hello = r#"erl -noshell -noinput -eval 'io:format("hello~n").' -s init stop"#;
    assert_eq!(scratch.run(&format!("emberprof uftrace record -P . -t 1ms {hello}")), "hello\n");
    let timeline = scratch.json("emberprof uftrace dump --chrome");
    assert!(timeline["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == "erl_start"));
}

#[test]
fn a_thread_that_changes_its_pointer_is_not_left_out_in_silence() {
    let scratch = with("thread_pointer.c");
    let warning = |arguments| {
        let outcome = scratch.attempt(&format!("emberprof trace -- ./thread_pointer {arguments}"));
        assert_eq!((outcome.status, outcome.stdout.as_str()), (0, "200\n"));
        outcome.stderr.contains("changes its thread pointer")
    };
    assert_eq!([warning("change"), warning("")], [true, false]);
}
