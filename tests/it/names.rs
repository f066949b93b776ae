//! Code keeps its names wherever a program puts it, and on whichever kind of system.

use crate::support::Scratch;

/// Gives up every capability, without which root is refused what any user is.
const UNPRIVILEGED: &str = "$([ $(id -u) = 0 ] && echo setpriv --bounding-set=-all)";

/// Attaches to `command` once it has made the file `ready`, and gives the summary.
fn attach(scratch: &Scratch, command: &str) -> String {
    let mut program = scratch.start(&format!("exec {UNPRIVILEGED} {command}"));
    let recorded = scratch.attempt(&format!(
        "timeout 60 sh -c 'until [ -e ready ]; do sleep 0.01; done' && rm ready &&
         {UNPRIVILEGED} emberprof record --duration 0.5 -p {}",
        program.id()
    ));
    program.kill().and_then(|()| program.wait()).unwrap();
    assert_eq!(recorded.status, 0, "{}", recorded.stderr);
    recorded.stderr
}

#[test]
fn code_that_is_moved_to_other_pages_keeps_its_names() {
    let scratch = Scratch::new();
    scratch.workload("moved_text.c");
    scratch.run("emberprof record -q -- ./moved_text");
    scratch.stacks().assert_chain(&["main", "drive", "grind"], 0.9);
    scratch.workload("nameless_library.c");
    scratch.run("emberprof record -q -- ./nameless_library moved");
    scratch.stacks().assert_chain(&["main", "exported", "hidden"], 0.9);
    for linker in ["bfd", "lld"] {
        scratch.run(&format!("gcc -O2 -DPLUGIN -shared -fPIC -fuse-ld={linker} -o plugin.so nameless_library.c"));
        attach(&scratch, "./nameless_library moved forever");
        scratch.stacks().assert_chain(&["main", "exported", "hidden"], 0.9);
    }
}

#[test]
fn a_library_without_a_file_keeps_the_names_that_can_be_read() {
    let scratch = Scratch::new();
    for mode in ["memfd", "deleted"] {
        scratch.workload("nameless_library.c");
        scratch.run(&format!("{UNPRIVILEGED} emberprof record -q -- ./nameless_library {mode}"));
        scratch.stacks().assert_chain(&["main", "exported", "hidden"], 0.9);
    }
    scratch.workload("nameless_library.c");
    scratch.run("cp plugin.so kept");
    let summary = attach(&scratch, "./nameless_library deleted forever");
    assert!(summary.contains("its file was deleted"), "{summary}");
    scratch.stacks().assert_chain(&["main", "exported"], 0.9);
    scratch.run("cp kept plugin.so && objcopy --only-keep-debug kept plugin.so.debug");
    attach(&scratch, "./nameless_library deleted forever");
    scratch.stacks().assert_chain(&["main", "exported", "hidden"], 0.9);
}

#[test]
fn a_coroutines_body_has_the_coroutines_name() {
    let scratch = Scratch::new();
    scratch.workload("generator.cpp");
    scratch.run("emberprof record -q -- ./generator");
    scratch.stacks().assert_chain(&["main", "produce(long)"], 0.9);
}

#[test]
fn gos_inlined_calls_are_found_wherever_its_runtime_points_to_them() {
    let scratch = Scratch::new();
    scratch.write("empty.go", "package main\nfunc main() {}");
    scratch.run("go build -o whole empty.go && strip -o program whole");
    scratch.run("objdump --disassemble=runtime.mallocgc whole | sed -En 's/^ +([0-9a-f]+):.*/0x\\1/p' > addresses");
    let lookup = || scratch.attempt("emberprof lookup program < addresses");
    let expected = lookup().stdout;
    assert!(expected.contains("inlined in"));

    let symbol = |name: &str| {
        let address = scratch.run(&format!("nm whole | sed -n 's/ . {name}$//p'"));
        u64::from_str_radix(address.trim(), 16).unwrap().to_le_bytes()
    };
    let mut program = std::fs::read(scratch.path("program")).unwrap();
    let words = program.as_chunks_mut().0;
    let data = symbol("go.func\\.\\*");
    let base = words.iter().rposition(|word| *word == data).unwrap();
    // As in Go 1.27, a pointer to other data has taken its place.
    words[base + 3] = std::mem::replace(&mut words[base], symbol("runtime.rodata"));
    scratch.write("program", words.as_flattened());
    assert_eq!((lookup().stdout, lookup().stderr), (expected, String::new()));
    words[base + 3] = [0; 8];
    scratch.write("program", words.as_flattened());
    let lost = lookup();
    assert!(lost.stderr.contains("are not those of Go") && !lost.stdout.contains("inlined in"), "{lost:?}");
}

#[test]
fn stacks_are_complete_on_musl() {
    let scratch = Scratch::new();
    scratch.workload("on_musl.c");
    scratch.run("musl-gcc -O2 -static -s -o bare on_musl.c");
    for program in ["bare", "on_musl"] {
        scratch.run(&format!("emberprof record -q -- ./{program}"));
        let info = scratch.json("emberprof info --json");
        assert!(
            info["complete"].as_f64().unwrap() > 0.97 * info["samples"].as_f64().unwrap(),
            "{:?}",
            scratch.stacks()
        );
    }
    for chain in [&["_start", "main", "sorting"][..], &["worker"], &["main", "raising", "raise", "handler"]] {
        scratch.stacks().assert_chain(chain, 0.05);
    }
}

#[test]
fn a_time_namespace_shifts_no_sample() {
    let scratch = Scratch::new();
    scratch.workload("jit_files.c");
    for offset in [-20, 1000] {
        let shifted = format!("unshare --map-root-user --fork --time --monotonic={offset}");
        scratch.run(&format!(
            "{shifted} emberprof record -q -- /usr/bin/python3 -c 'def f(): sum(x for x in range(3000000))\nf()'"
        ));
        scratch.stacks().assert_chain(&["<module>", "f"], 0.5);
        // The times in a jitdump are those of the program's own clock.
        scratch.run(&format!("emberprof record -q -- {shifted} ./jit_files dump"));
        let stacks = scratch.stacks();
        assert_eq!((stacks.share(&["run_second", "first"]), stacks.share(&["run_first", "second"])), (0.0, 0.0));
        assert!(stacks.share(&["run_second", "second"]) > 0.1);
    }
}

#[test]
fn functions_of_one_name_in_two_files_are_two_rows() {
    let scratch = Scratch::new();
    scratch.run("mkdir users orders");
    for folder in ["users", "orders"] {
        let body = "let a = 1; for (let i = 0; i < 5e7; i++) a = Math.imul(a, 31) + 1; return a;";
        scratch.write(&format!("{folder}/views.js"), format!("module.exports = function handler() {{ {body} }};"));
        scratch.write(&format!("{folder}/views.py"), "def handler():\n for _ in range(5000000): pass");
    }
    for (command, extension) in [
        ("node -e 'require(\"./users/views\")(); require(\"./orders/views\")(); setTimeout(() => {}, 1000)'", "js"),
        ("python3 -c 'import users.views, orders.views; users.views.handler(); orders.views.handler()'", "py"),
    ] {
        let report = scratch.json(&format!("emberprof record -q -- {command} && emberprof report --json"));
        let rows = report["functions"].as_array().unwrap().iter().filter(|row| row["name"] == "handler");
        let mut libraries: Vec<_> = rows.map(|row| row["library"].as_str().unwrap()).collect();
        libraries.sort_unstable();
        assert_eq!(libraries, [format!("orders/views.{extension}"), format!("users/views.{extension}")]);
    }
}

#[test]
fn llvms_jitdump_has_its_true_lines() {
    let scratch = Scratch::new();
    scratch.workload("jitted.c");
    scratch.run("JITDUMPDIR=$PWD emberprof record -q -- lli-14 -jit-kind=mcjit jitted.bc");
    assert_eq!(scratch.json("emberprof report --json --by line")["functions"][0]["line"], 9);
}
