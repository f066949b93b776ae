//! Runs uftrace and its stand-in on the same programs, and compares what they print.

use regex::Regex;

use crate::support::Scratch;

const TOOLS: [&str; 2] = ["uftrace", "emberprof uftrace"];

fn with(workload: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.workload(workload);
    scratch
}

/// Takes out what differs from run to run, and lists one thread after the other.
fn steady(output: &str) -> String {
    let (addresses, tid) = (Regex::new("0x[0-9a-f]{12}").unwrap(), Regex::new(r"^ \[ *(\d+)\] \|").unwrap());
    let output = addresses.replace_all(output.split("\nuftrace stopped tracing").next().unwrap(), "ADDRESS");
    let mut threads: Vec<(String, String)> = Vec::new();
    for line in output.lines().filter(|line| !line.starts_with("uftrace: install signal")) {
        let id = tid.captures(line).map_or(String::new(), |found| found[1].to_owned());
        if threads.iter().all(|thread| thread.0 != id) {
            threads.push((id.clone(), String::new()));
        }
        threads.iter_mut().find(|thread| thread.0 == id).unwrap().1 += &format!("{}\n", tid.replace(line, ""));
    }
    threads.into_iter().map(|thread| thread.1).collect()
}

/// In each script, `$U` is the tool.
fn compare(scratch: &Scratch, scripts: impl IntoIterator<Item = String>) {
    let mut differences = String::new();
    for script in scripts {
        let [theirs, ours] = TOOLS
            .map(|tool| steady(&scratch.run(&format!("U='timeout -s KILL 60 {tool}'; D='{tool}.data'; {script}"))));
        assert!(!theirs.trim().is_empty(), "`{script}` shows nothing");
        if theirs != ours {
            differences += &format!("`{script}`\nuftrace:\n{theirs}emberprof:\n{ours}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

fn live(arguments: &str) -> String {
    format!("$U live --no-pager --no-event -f none {arguments}")
}

#[test]
fn filters_and_triggers_choose_the_same_calls_in_recording() {
    let scratch = with("scenes.c");
    scratch.write("options", "# a comment\r\n-F outer\r\n-D 2 # another\r\n");
    let cases = [
        "scenes",
        "-F main@depth=2 scenes",
        "-F '!middle' -F main scenes",
        "-F outer -F inner -D 1 scenes",
        "-D 2 -T outer@depth=3 scenes",
        "-C middle scenes",
        "-F main -H middle scenes",
        "-F main -T outer@time=10s scenes",
        "-t 10s -T inner@trace scenes",
        "--disable -T middle@trace_on scenes",
        "--disable -T middle@traceon -T getppid@traceoff scenes",
        "-F main -T inner@finish scenes",
        "--disable --signal SIGUSR1@trace_on --signal SIGUSR2@trace_off --no-libcall scenes signals",
        "-Z 45 scenes",
        "-F main -T outer@size=30 scenes",
        "-L scenes.c scenes",
        "-L scenes.c@hide scenes",
        "--max-stack 2 scenes",
        "-F outer -T outer@arg1,retval scenes",
        "-F flags -a scenes open",
        "-F main --srcline scenes",
        "--opt-file options scenes",
        "--no-merge -f tid scenes family",
        "--no-merge -f tid --no-libcall scenes family",
    ];
    compare(&scratch, cases.map(live));
}

#[test]
fn the_same_functions_are_traced_without_pg_and_in_libraries() {
    let scratch = with("scenes.c");
    scratch.run(
        "gcc -O0 -fcf-protection=none -pthread -o plain scenes.c && gcc -O0 -finstrument-functions -o marked scenes.c",
    );
    scratch.write("squeeze.c", "void *BZ2_bzopen(); int main(void) { return !!BZ2_bzopen(\"/absent\", \"r\"); }");
    scratch.run("gcc -pg -o squeeze squeeze.c -l:libbz2.so.1");
    let cases = [
        "-P outer -P inner --no-libcall plain",
        "-P middle plain",
        "-P . -U middle -F outer plain",
        "-U middle -P . -F outer plain",
        "-F main marked",
        "--nest-libcall -F main squeeze",
    ];
    compare(&scratch, cases.map(live));
    let stripped = "$U record --no-event -d own --with-syms symbols -F outer stripped/scenes && \
                    $U replay -f none -d own --with-syms symbols";
    scratch.run("uftrace record -d symbols scenes && mkdir stripped && strip -o stripped/scenes scenes");
    compare(&scratch, [stripped.to_owned()]);
}

#[test]
fn cpp_has_the_same_names_and_values() {
    let cases = [
        "-a -F main scenes",
        "--demangle no -F '^_ZN6shapes.*(area|same)' scenes",
        "--demangle full -F 'once()' scenes",
        "-F _Z5againv scenes",
    ];
    compare(&with("scenes.cpp"), cases.map(live));
}

#[test]
fn each_reads_its_own_recording_alike() {
    let scratch = with("scenes.c");
    let show = "import sys\n\
        # uftrace-option: -A outer@arg1 -R middle@retval -A open\n\
        UFTRACE_FUNCS = ['outer', '^midd', 'open']\n\
        def uftrace_begin(context): print(context['record'], context['cmds'], __name__)\n\
        def uftrace_entry(context): print(context['name'], context['depth'], context.get('args'), sorted(context))\n\
        def uftrace_exit(context): print(context['name'], context.get('retval'), context['duration'] >= 0)\n\
        def uftrace_end(): print('end', file=sys.stdout)\n";
    scratch.write("show.py", show);
    let folder = "-d \"$D\" --no-event";
    let cases = [
        "record -S show.py DATA scenes open",
        "script -S show.py DATA one two",
        "script -S show.py DATA --no-args -F outer",
        "replay DATA -f none -F outer scenes",
        "replay DATA -f none -T middle@filter,backtrace,depth=2",
        "replay DATA -f none -F main -T inner@trace_off -T flags@trace_on",
        "replay DATA -f none --disable -T flags@trace_on",
        "replay DATA -f none -t 10s -T inner@trace",
        "replay DATA -f none -F 'getp.*@plt'",
        "report DATA -f call -s call,func",
        "graph DATA -f none | tail -n +2",
        "dump DATA --mermaid | grep -e '-->|[0-9]*| [0-9]' | grep -v //",
        "info DATA --symbols",
        "script -S show.py DATA --record -F middle scenes",
        "record DATA scenes family; $U report DATA -f call -s func; $U graph DATA --task -f none",
        "info DATA --task | cut -c 26-33,43-58",
        "record DATA --disable -T middle@trace_on scenes; $U replay DATA -f none",
    ];
    compare(&scratch, cases.map(|case| format!("$U {}", case.replace("DATA", folder))));
}

#[test]
fn a_process_that_starts_another_program_stays_one_task() {
    let tasks =
        "$U record --no-event -d \"$D\" values; $U graph -d \"$D\" --task -f none; $U report -d \"$D\" --task -f none";
    compare(&with("values.c"), [tasks.to_owned()]);
}

#[test]
fn a_sleep_is_an_event_of_the_scheduler() {
    let scratch = with("scenes.c");
    for tool in TOOLS {
        scratch.run(&format!("{tool} record -F nap scenes nap"));
        let show = |arguments| scratch.run(&format!("emberprof uftrace {arguments}"));
        let listing = show("replay -f none --no-sched-preempt -t 200ms");
        assert_eq!(
            listing, "nap() {\n  usleep() {\n    /* linux:schedule */\n  } /* usleep */\n} /* nap */\n",
            "{tool}"
        );
        assert!(show("report -s self").lines().nth(2).unwrap().ends_with("  linux:schedule"), "{tool}");
        assert!(!show("replay --no-event").contains("linux:"), "{tool}");
    }
}

#[test]
fn finish_ends_the_recording_of_a_program_that_runs_on() {
    let scratch = with("scenes.c");
    let script = "timeout 60 emberprof uftrace record -T access@finish scenes wait >/dev/null 2>&1; status=$?; touch stop; exit $status";
    scratch.run(script);
    assert_eq!(super::calls(&scratch, "uftrace.data", "access"), 1);
    assert_eq!(super::calls(&scratch, "uftrace.data", "usleep"), 0);
    // It must see the file before the folder goes.
    crate::tracing::wait_until("the program to end", || scratch.path("gmon.out").exists());
}
