//! `record --alloc` sees into the heaps of language runtimes, agrees with their own counts, and leaves them as they were.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::support::{Folded, Outcome, Scratch};

const RECORD: &str = "emberprof record -q --alloc";

fn with(workload: &str, build: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.copy(&format!("tests/workloads/{workload}"));
    scratch.run(build);
    scratch
}

/// Records a command, and gives the first number that it has printed to standard error.
fn record_counted(scratch: &Scratch, command: &str) -> u64 {
    let said = scratch.refused(&format!("{RECORD} -- {command}"), 0);
    said.split_whitespace().find_map(|word| word.parse().ok()).unwrap_or_else(|| panic!("no count in {said}"))
}

fn stacks(scratch: &Scratch, flags: &str) -> Folded {
    Folded::parse(&scratch.run(&format!("emberprof export --format folded {flags}")))
}

#[track_caller]
fn assert_near(found: u64, truth: u64) {
    assert!(found.abs_diff(truth) <= truth / 10, "{found} is not within 10% of {truth}");
}

/// Requires the runtime's count, and that it is divided between `churn` and `leak` as in all of these workloads.
#[track_caller]
fn assert_heap(scratch: &Scratch, count: u64) {
    let heap = stacks(scratch, "--label heap");
    assert_near(heap.total(), count);
    let (churn, leak) = (heap.share(&["churn"]), heap.share(&["leak"]));
    assert!(churn > 0.75 && (0.04..0.16).contains(&leak), "churn has {churn:.2}, and leak {leak:.2}");
}

/// The name of the first row of a report.
fn heaviest(scratch: &Scratch, flags: &str) -> String {
    scratch.json(&format!("emberprof report --json {flags}"))["functions"][0]["name"].as_str().unwrap().to_owned()
}

/// Requires that nothing of a heap seems to leak, that this is explained, and that its own memory is not counted.
#[track_caller]
fn assert_liveness_is_unknown(scratch: &Scratch, most_native: u64) {
    let native = stacks(scratch, "--label heap= --live").total();
    assert!((1..most_native).contains(&native), "{native}");
    assert_eq!(stacks(scratch, "--live").total(), native);
    let said = scratch.run("emberprof report --peak 2>&1");
    assert!(said.contains("liveness is not known"), "{said}");
}

fn largest_size_after_gc(scratch: &Scratch) -> u64 {
    let timeline = scratch.json("emberprof report --json --timeline");
    timeline["timeline"].as_array().unwrap().iter().filter_map(|slice| slice["after_gc"].as_u64()).max().unwrap()
}

#[test]
fn python_keeps_what_tracemalloc_finds_although_it_frees_all_at_its_end() {
    let scratch = with("heap.py", "true");
    // Debian's build has copies of its allocator inlined, and the first on the path may have a library instead.
    for python in ["/usr/bin/python3", "python3"] {
        let python = scratch.run(&format!("{python} -c 'import sys; print(sys.executable, end=\"\")'"));
        let truth = scratch.run(&format!("{python} heap.py 15 trace")).trim().parse().unwrap();
        assert_eq!(scratch.run(&format!("{RECORD} --alloc-interval 2K -- {python} heap.py 15")), "15\n");
        let (all, live) = (scratch.stacks(), stacks(&scratch, "--live"));
        assert_near((live.share(&["leak"]) * live.total() as f64) as u64, truth);
        assert!((8.0..16.0).contains(&(all.share(&["churn"]) / all.share(&["leak"]))));
        assert!(live.share(&["churn"]) < 0.02);
        for class in ["Session", "dict", "tuple", "str"] {
            for (function, flags) in [("churn", ""), ("leak", "--live")] {
                let of_class = stacks(&scratch, &format!("--label type={class} --focus {function} {flags}")).total();
                assert!(of_class > truth / 40, "{class} in {function}: {of_class}");
            }
        }
        assert_eq!(heaviest(&scratch, "--live --focus leak"), "Session.__init__");
    }
}

#[test]
fn go_has_types_and_only_survivors_are_live_even_when_stripped() {
    let scratch = with("heap.go", "go build -ldflags=-s -o heap-go heap.go");
    assert_heap(&scratch, record_counted(&scratch, "./heap-go 20000"));
    let live = stacks(&scratch, "--live");
    assert!(live.share(&["main.leak"]) > 0.9 && live.total().abs_diff(20000 << 10) < 8 << 20, "{}", live.total());
    assert_eq!(heaviest(&scratch, "--by type"), "[]uint8");
    assert_eq!(heaviest(&scratch, "--by type --live"), "main.Session");
}

#[test]
fn java_has_types_and_sizes_after_collections() {
    let scratch = with("Heap.java", "mkdir classes && javac -g -d classes Heap.java");
    assert_heap(&scratch, record_counted(&scratch, "java -Xms256m -Xmn16m -cp classes Heap 40000"));
    assert_eq!(heaviest(&scratch, "--by type"), "byte[]");
    assert_eq!(heaviest(&scratch, "--by type --focus Heap.leak"), "long[]");
    assert_liveness_is_unknown(&scratch, 200 << 20);
    assert!((30 << 20..80 << 20).contains(&largest_size_after_gc(&scratch)));
}

#[test]
fn node_charges_the_functions_that_it_has_inlined() {
    let scratch = with("heap.js", "true");
    let log = scratch.run(&format!("{RECORD} -- node --trace-gc-nvp --expose-gc heap.js 40000")).replace("\":", "=");
    let fields = log.split([' ', ',', '"']).filter_map(|field| field.strip_prefix("allocated="));
    assert_heap(&scratch, fields.map(|bytes| bytes.parse::<u64>().unwrap()).sum());
    assert_eq!(heaviest(&scratch, ""), "churn");
    assert_liveness_is_unknown(&scratch, 20 << 20);
    assert!((25 << 20..60 << 20).contains(&largest_size_after_gc(&scratch)));
}

#[test]
fn haskell_agrees_with_its_runtime_system() {
    let scratch = with("Heap.hs", "ghc -O -g -rtsopts -outputdir build -o heap-hs Heap.hs");
    assert_heap(&scratch, record_counted(&scratch, "./heap-hs 1000 +RTS -t -A4m"));
    assert_liveness_is_unknown(&scratch, 1 << 20);
    assert!(largest_size_after_gc(&scratch) > 0);
}

#[test]
fn haskell_charges_a_thunk_for_what_its_own_code_allocates() {
    let scratch = Scratch::new();
    let program = "pairs :: Int -> [(Int, Int)]
pairs n = if n == 0 then [] else (n, n + 1) : pairs (n - 1)
{-# NOINLINE pairs #-}
main = print (length (pairs 500000))
";
    scratch.write("Lazy.hs", program);
    scratch.run(&format!("ghc -O -g -o lazy Lazy.hs && {RECORD} -- ./lazy"));
    assert!(heaviest(&scratch, "").contains("pairs"));
    assert!(scratch.stacks().share(&["pairs"]) > 0.9);
}

#[test]
fn ocaml_counts_both_of_its_heaps() {
    let scratch = with("heap.ml", "ocamlopt -g -o heap-ml heap.ml");
    assert_heap(&scratch, record_counted(&scratch, "./heap-ml 8000"));
    assert_liveness_is_unknown(&scratch, 15 << 20);
}

#[test]
fn erlang_is_divided_by_process() {
    let scratch = with("heap.erl", "erlc heap.erl");
    let reclaimed = record_counted(&scratch, "erl +S 2 -noshell -run heap main 20000");
    assert_near(stacks(&scratch, "--label heap").total(), reclaimed);
    assert_near(stacks(&scratch, "--label task=churn").total(), 20000 * 1000 * 16);
}

/// A program that allocates for each line of its input, and answers with what its runtime has been set to.
struct Server {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Server {
    fn start(scratch: &Scratch, command: &str) -> Self {
        let mut child = scratch.command(&format!("exec {command}"));
        let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn ask(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
        let mut answer = String::new();
        assert!(self.answers.read_line(&mut answer).unwrap() > 0, "the program has ended");
        answer
    }

    /// Attaches a recorder, and waits until the answer is no longer `alone`.
    fn attach(&mut self, scratch: &Scratch, alone: &str) -> Child {
        let mut recorder = scratch.start(&format!("exec {RECORD} -p {}", self.child.id()));
        while self.ask("") == alone {
            assert!(recorder.try_wait().unwrap().is_none(), "{:?}", Outcome::of(recorder));
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        recorder
    }

    /// Has it allocate some more, and stops the recorder.
    fn detach(&mut self, scratch: &Scratch, recorder: Child) {
        (0..10).for_each(|_| _ = self.ask(""));
        scratch.run(&format!("kill -INT {}", recorder.id()));
        assert_eq!(Outcome::of(recorder).status, 0);
        assert!(scratch.stacks().share(&["serve"]) > 0.5);
    }

    fn end(mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
    }
}

#[test]
fn python_gets_its_allocator_back_and_outlives_the_recorder() {
    let scratch = Scratch::new();
    let program = "import ctypes, sys, tracemalloc
def serve(): return [str(i) for i in range(5000)]
for line in sys.stdin:
    exec(line); serve()
    tables = (ctypes.c_void_p * 5)(), (ctypes.c_void_p * 5)()
    for domain in 1, 2: ctypes.pythonapi.PyMem_GetAllocator(domain, tables[domain - 1])
    print(*map(list, tables), flush=True)
";
    scratch.write("server.py", program);
    let mut server = Server::start(&scratch, "/usr/bin/python3 server.py");
    let alone = server.ask("");
    let recorder = server.attach(&scratch, &alone);
    server.detach(&scratch, recorder);
    assert_eq!(server.ask(""), alone);

    // It wraps whatever it finds, and puts that back later.
    let recorder = server.attach(&scratch, &alone);
    server.ask("tracemalloc.start()");
    server.detach(&scratch, recorder);
    let left = server.ask("tracemalloc.stop()");
    assert_eq!(server.ask(""), left);
    server.end();

    let mut server = Server::start(&scratch, "/usr/bin/python3 server.py");
    let alone = server.ask("");
    let mut recorder = server.attach(&scratch, &alone);
    recorder.kill().and_then(|()| recorder.wait()).unwrap();
    (0..10).for_each(|_| _ = server.ask(""));
    server.end();
}

#[test]
fn go_has_its_profile_turned_off_again_even_if_the_recorder_is_killed() {
    let scratch = Scratch::new();
    let program = r#"package main
import ("bufio"; "fmt"; "os"; "runtime")
var last []byte
//go:noinline
func serve() { for i := 0; i < 10000; i++ { last = make([]byte, 1000) } }
func main() {
    for lines := bufio.NewScanner(os.Stdin); lines.Scan(); { serve(); fmt.Println(runtime.MemProfileRate) }
}
"#;
    scratch.write("server.go", program);
    scratch.run("go build -o server server.go");
    let mut server = Server::start(&scratch, "./server");
    assert_eq!(server.ask(""), "0\n");
    let recorder = server.attach(&scratch, "0\n");
    server.detach(&scratch, recorder);
    assert_eq!(server.ask(""), "0\n");

    let mut recorder = server.attach(&scratch, "0\n");
    server.ask("");
    recorder.kill().and_then(|()| recorder.wait()).unwrap();
    assert_eq!(server.ask(""), "0\n");
    server.end();
}
