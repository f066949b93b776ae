//! The calls of a trace: `replay`, the timeline exports, uftrace's folders and uftrace's commands.

mod both;
mod commands;
mod timelines;

use std::fs;

use crate::support::Scratch;

/// A folder in which the real uftrace has recorded `values`.
fn recorded_by_uftrace(flags: &str, arguments: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.workload("values.c");
    scratch.run(&format!("uftrace record --no-event {flags} ./values {arguments}"));
    scratch
}

fn calls(scratch: &Scratch, file: &str, function: &str) -> u64 {
    let report = scratch.json(&format!("emberprof report --json {file}"));
    let rows = report["functions"].as_array().unwrap().iter().filter(|row| row["name"] == function);
    rows.map(|row| row["calls"].as_u64().unwrap()).sum()
}

#[test]
fn layouts_equal_those_of_the_real_uftrace() {
    let scratch = recorded_by_uftrace("-a", "simple");
    for arguments in [
        "replay",
        "replay -f duration,tid,time,delta,elapsed,task --no-args",
        "replay -f none --no-merge --no-comment",
        "replay --flat",
        "replay --srcline -F fib -D 2",
        "replay -N nap -H fib --no-libcall",
        "replay -C usleep",
        "replay -t 1ms",
        "replay -T fib@depth=2 --match glob -N 'le*'",
        "report",
        "report -D 2 -s self,func",
        "report --avg-total -s func",
        "report --avg-self -s func --srcline",
        "report -f call,self-max -s call,func",
        "report --task",
        "graph",
        "graph -f total,self --srcline",
        "graph -f none -N fib",
        "dump --flame-graph",
        "dump --flame-graph --sample-time 100us",
        "dump --chrome | grep -v 'lines\\|_time\"\\|\"version\\|\"command'",
        "dump --graphviz | tail -n +3",
        "info",
        "report -f size,call -s size,func",
        "replay -Z 40",
        "replay -L values.c",
    ] {
        let show = |tool| scratch.run(&format!("{tool} {arguments} | sed 's/session: .*//'"));
        assert_eq!(show("emberprof uftrace"), show("uftrace"), "{arguments}");
    }
}

#[test]
fn explicit_formats_are_read_as_they_were_asked_for() {
    let flags = "-A 'g.eet@arg1/s,arg2/x8' -A greet@arg2/c,arg5/i64 -A half@fparg2/32 -R half@retval/f -A usleep -R ^le@retval/u32";
    let listing = recorded_by_uftrace(flags, "simple").run("emberprof replay uftrace.data");
    for call in
        [r#"greet("two\nlines", 'c', -5000000000);"#, "half(1.500000) = 3.000000;", "usleep(2000);", "leaf() = 0;"]
    {
        assert!(listing.contains(call), "no {call} in {listing}");
    }
}

#[test]
fn nesting_stays_true_through_longjmp_fork_and_exec() {
    let scratch = recorded_by_uftrace("-a", "");
    let counts = ["main", "fib", "leaf", "fork", "worker"].map(|function| calls(&scratch, "uftrace.data", function));
    assert_eq!(counts, [2, 18, 4, 1, 1]);
    let graph = scratch.run("emberprof export --format folded uftrace.data");
    for path in ["main;jump;longjmp ", "main;execl ", "main;quit", "worker;leaf "] {
        assert!(graph.lines().any(|line| line.starts_with(path)), "no {path} in {graph}");
    }
    assert!(!graph.contains("jump;fork") && !graph.contains("execl;"), "{graph}");

    let listing = scratch.run("emberprof replay uftrace.data");
    for line in ["} /* jump: left without returning */", "main() { /* continued */", "} /* main: unfinished */"] {
        assert!(listing.contains(line), "no {line} in {listing}");
    }
    assert_eq!(
        scratch.run("emberprof import -q uftrace.data && rm -r uftrace.data values && emberprof replay"),
        listing
    );
}

#[test]
fn calls_deeper_than_a_record_can_say_keep_their_depth() {
    let scratch = Scratch::new();
    scratch.write("deep.c", "int down(int n) { return n ? down(n - 1) + 1 : 0; }\nint main(void) { down(2500); }");
    scratch.run("gcc -pg -o deep deep.c && uftrace record --max-stack 4000 ./deep");
    assert!(scratch.run("emberprof replay uftrace.data").contains("[2501] down();"));
}

#[test]
fn replay_chooses_by_thread_and_time() {
    let scratch = recorded_by_uftrace("", "");
    let listing = scratch.run("emberprof replay uftrace.data");
    let line = |call| listing.lines().find(|line| line.contains(call)).unwrap();
    let worker = line("worker()").split(['[', ']']).nth(1).unwrap().trim();
    let of_worker = scratch.run(&format!("emberprof replay uftrace.data --tid {worker} -f tid"));
    assert_eq!(of_worker.lines().count(), 4, "{of_worker}");

    let asleep: f64 = line("usleep()").split_whitespace().next().unwrap().parse().unwrap();
    let during =
        scratch.run(&format!("emberprof replay uftrace.data --time {:.6}..{:.6}", asleep + 5e-4, asleep + 1e-3));
    assert!(
        during.contains("nap() { /* continued */") && during.contains("usleep: unfinished") && !during.contains("fib"),
        "{during}"
    );
    let sleeps = scratch.run("emberprof replay uftrace.data -F '^(nap|usleep)@libc' -f task");
    assert_eq!(sleeps.lines().skip(1).collect::<Vec<_>>(), ["          values | usleep();"; 2]);
    assert!(scratch.refused("emberprof replay uftrace.data -F fi", 0).contains("`fi` matches no traced function"));
    assert!(scratch.refused("echo 'a;b 1' | emberprof replay -", 1).contains("emberprof trace"));
}

#[test]
fn damaged_folders_never_crash_the_reader() {
    let (scratch, mut random) = (recorded_by_uftrace("-a", ""), fastrand::Rng::with_seed(1));
    let files = scratch.run(
        "ls uftrace.data/[0-9]*.dat uftrace.data/*.map uftrace.data/values.* uftrace.data/info uftrace.data/task.txt",
    );
    let files: Vec<_> = files.lines().collect();
    for _ in 0..150 {
        let name = files[random.usize(..files.len())];
        let whole = fs::read(scratch.path(name)).unwrap();
        let mut damaged = whole.clone();
        for _ in 0..random.usize(1..8) {
            damaged[random.usize(..whole.len())] =
                random.choice([0, 0xff, b'9', b',', b'\n', random.clone().u8(..)]).unwrap();
        }
        damaged.truncate(random.usize(..4 * whole.len()));
        scratch.write(name, damaged);
        let command = random.choice(["replay", "report", "export --format chrome"]).unwrap();
        let outcome = scratch.attempt(&format!("emberprof {command} uftrace.data"));
        assert!(outcome.status == 0 || outcome.status == 1, "{outcome:?}");
        scratch.write(name, whole);
    }
    scratch.run(&format!("truncate -s -5 {}", files[0]));
    assert!(scratch.refused("emberprof report uftrace.data", 0).contains("cut short or damaged"));
    assert!(scratch.refused("rm uftrace.data/task.txt; emberprof report uftrace.data", 1).contains("`task.txt`"));
}
