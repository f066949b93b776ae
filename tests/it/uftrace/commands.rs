//! `emberprof uftrace` on its own recordings.

use super::calls;
use crate::support::Scratch;

fn with_calls() -> Scratch {
    let scratch = Scratch::new();
    scratch.workload("calls.c");
    scratch
}

#[test]
fn records_and_keeps_the_recording_before() {
    let scratch = with_calls();
    assert_eq!(
        scratch.run("uftrace record -P . ./calls 3 && emberprof uftrace record --no-event -P . ./calls 10"),
        "2\n55\n"
    );
    assert_eq!((calls(&scratch, "uftrace.data", "fib"), calls(&scratch, "uftrace.data.old", "fib")), (177, 5));
    let difference = scratch.run("emberprof uftrace report -d uftrace.data.old --diff uftrace.data -f call");
    assert!(difference.contains("+172   fib\n"), "{difference}");
    let graph = scratch.run("emberprof uftrace graph fib -f none");
    assert!(graph.contains("] main (0x"), "{graph}");
    assert!(graph.contains("\n(1) fib\n(2) fib\n(4) fib\n"), "{graph}");
    assert!(scratch.run("emberprof uftrace info").contains("# cmdline             : ./calls 10\n"));

    scratch.refused("emberprof uftrace record ./absent", 127);
    assert_eq!(calls(&scratch, "uftrace.data", "fib"), 177);
    scratch.refused("emberprof uftrace record -d failed sh -c 'exit 3'", 3);
}

#[test]
fn a_folder_that_is_no_recording_is_left_alone() {
    let scratch = with_calls();
    scratch.run("mkdir notes && touch notes/mine");
    assert!(scratch.refused("emberprof uftrace record -d notes ./calls 1", 1).contains("is no recording"));
    scratch.run("emberprof uftrace record -d data/ ./calls 1 && mv notes data.old");
    assert!(scratch.refused("emberprof uftrace record -d data ./calls 1", 1).contains("data.old is in the way"));
    assert!(scratch.path("data.old/mine").exists());
}

#[test]
fn without_a_command_it_traces_and_replays() {
    let scratch = with_calls();
    let shown = scratch.run(
        "ln -s \"$(command -v emberprof)\" uftrace; ./uftrace --no-event --libmcount-path=/absent -b 1M -F main -D 3 --no-libcall -A fib@arg1 -R fib@retval -f none ./calls 3",
    );
    assert_eq!(shown, "2\nmain() {\n  fib(3) {\n    fib(2) = 1;\n    fib(1) = 1;\n  } = 2; /* fib */\n} /* main */\n");
    assert!(!scratch.path("uftrace.data").exists());
    assert!(scratch.run("./uftrace live --report ./calls 3").contains("# uftrace report\n#\n  Total time"));
}

#[test]
fn what_is_lacking_is_refused_by_name() {
    let scratch = with_calls();
    scratch.run("emberprof uftrace record ./calls 1");
    for (arguments, named) in [
        ("record -k ./calls", "`-k`"),
        ("--watch cpu ./calls", "`--watch`"),
        ("record --host there ./calls", "`--host`"),
        ("recv", "`recv`"),
        ("script -S count.lua", "Lua"),
        ("-T main@read=proc/statm ./calls", "`read=proc/statm`"),
        ("-F sys_open@kernel ./calls", "`kernel`"),
        ("--signal SIGKILL@finish ./calls", "a signal that can be caught"),
        ("report -f weight", "`weight`"),
        ("replay -F '(' ", "not a regular expression"),
    ] {
        let message = scratch.refused(&format!("emberprof uftrace {arguments}"), 2);
        assert!(message.contains(named), "{message}");
    }
    assert!(scratch.refused("emberprof uftrace graph absent", 1).contains("cannot find graph for 'absent'"));
    assert!(scratch.refused("emberprof uftrace replay -d none", 1).contains("no recording at none"));
}

#[test]
fn a_script_that_fails_is_told_of_and_names_stay_text() {
    let scratch = Scratch::new();
    scratch.write("odd.c", "void odd(void) {} int main(void) { odd(); }");
    scratch.write("fails.py", "def uftrace_entry(context): 1 / 0");
    scratch.run("gcc -o odd odd.c && objcopy --redefine-sym 'odd=x\"]&<b>' odd && emberprof uftrace record odd");
    assert_eq!(scratch.refused("emberprof uftrace script -S fails.py", 1).matches("ZeroDivisionError").count(), 1);
    for (arguments, escaped) in [("replay --format html", "&amp;&lt;b&gt;"), ("dump --mermaid", "x#34;]#38;#60;b#62;")]
    {
        let page = scratch.run(&format!("emberprof uftrace {arguments} --demangle full"));
        assert!(page.contains(escaped) && !page.contains("<b>"), "{page}");
    }
}
