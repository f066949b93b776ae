//! Walks the stacks of real runtimes through memory that fails or lies, as it may when it changes under us.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::binaries::Binaries;
use crate::memory::{Cached, Remote};
use crate::{arch, maps, ptrace};
use emberprof_model::StackEnd;
use emberprof_symbols::Bias;
use emberprof_unwind::arch::registers::Registers;
use emberprof_unwind::runtime::{self, Image};
use emberprof_unwind::{self as unwind, FrameTable, Memory, Module, Moment, Region, Runtime, Space, Unwound, Walk};

const ROUNDS: u64 = 300;

/// Spoils one read in so many: it fails, or else gives what another read gave, or one wrong byte.
struct Torn<'a> {
    memory: &'a Cached,
    one_in: usize,
    lies: bool,
    state: RefCell<(fastrand::Rng, Vec<u64>)>,
}

impl Memory for Torn<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let (random, earlier) = &mut *self.state.borrow_mut();
        earlier.push(address);
        match random.usize(..self.one_in) {
            0 if !self.lies => None,
            0 if random.bool() => self.memory.read(*random.choice(earlier.iter())?, into),
            0 => self.memory.read(address, into).and_then(|()| random.choice(into).map(|byte| *byte = random.u8(..))),
            _ => self.memory.read(address, into),
        }
    }
}

/// Fails one read, after this many have succeeded.
struct FailsOnce<'a>(&'a Cached, Cell<usize>);

impl Memory for FailsOnce<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.1.replace(self.1.get().wrapping_sub(1)).checked_sub(1).and_then(|_| self.0.read(address, into))
    }
}

/// A program all of whose threads are stopped.
struct Subject {
    child: Child,
    threads: Vec<(u32, Registers)>,
    space: Space,
    images: Vec<Image>,
    table: FrameTable,
}

impl Subject {
    /// The command prints a line once it is at work.
    fn stop(command: &str) -> Self {
        let mut shell = Command::new("sh");
        let mut child = shell
            .args(["-c", &format!("exec {command}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        assert!(BufReader::new(child.stdout.as_mut().unwrap()).lines().next().is_some(), "`{command}` did not start");
        std::thread::sleep(std::time::Duration::from_millis(300));
        let pid = child.id();
        let stop = |task: std::io::Result<std::fs::DirEntry>| {
            let tid = task.ok()?.file_name().to_str()?.parse().ok()?;
            ptrace::seize(tid, 0)
                .and_then(|()| ptrace::interrupt(tid))
                .and_then(|()| ptrace::wait(Some(tid), 0))
                .ok()?;
            Some((tid, arch::registers(&ptrace::registers(tid).ok()?)))
        };
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().filter_map(stop).collect();
        let mut space = Space::default();
        let mut images = Vec::new();
        let mut binaries = Binaries::default();
        let mut table = FrameTable::default();
        for mapping in maps::read(pid).unwrap().iter().filter(|mapping| mapping.executable) {
            let mut region =
                Region { start: mapping.start, end: mapping.end, name: "".into(), module: None, bias: Bias(0) };
            if let Some(binary) = binaries.open(pid, mapping) {
                region.bias = mapping.bias_of(&binary).unwrap();
                let object = table.object_of(region.module.insert(Module::new(binary.clone())));
                images.push(Image { binary, object, bias: region.bias });
            }
            space.map(region);
        }
        Self { child, threads, space, images, table }
    }

    fn runtimes(&mut self) -> Vec<Box<dyn Runtime>> {
        self.images.iter().flat_map(|image| runtime::detect(image, &mut self.table)).collect()
    }

    fn walk(&mut self, thread: usize, memory: &dyn Memory, runtimes: &mut [Box<dyn Runtime>]) -> Unwound {
        let (pid, (tid, regs)) = (self.child.id(), self.threads[thread].clone());
        let moment =
            Moment { pid, tid, time: u64::MAX, regs, stack: memory, live: memory, held: true, launched: false };
        unwind::unwind(Walk::new(moment, &self.space, &mut self.table), runtimes)
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        self.child.kill().ok();
        // The first thread can be reaped only after the others.
        self.threads.iter().rev().for_each(|&(tid, _)| drop(ptrace::wait(Some(tid), 0)));
    }
}

/// Stops the program in its deep stack, and gives that stack and its thread.
fn caught(command: &str) -> (Subject, usize, Unwound) {
    let attempt = |_| {
        let mut subject = Subject::stop(command);
        let (memory, mut runtimes) = (Cached::new(Remote(subject.child.id())), subject.runtimes());
        let stacks = (0..subject.threads.len()).map(|thread| (thread, subject.walk(thread, &memory, &mut runtimes)));
        let whole = stacks.filter(|(_, stack)| stack.end == StackEnd::Root && stack.frames.len() >= 20);
        let (thread, truth) = whole.max_by_key(|(_, stack)| stack.frames.len())?;
        Some((subject, thread, truth))
    };
    // A runtime with a scheduler of its own may be stopped between two turns.
    (0..4).find_map(attempt).expect("a whole, deep stack")
}

fn survives(command: &str) {
    let (mut subject, thread, truth) = caught(command);
    let (memory, mut runtimes) = (Cached::new(Remote(subject.child.id())), subject.runtimes());
    subject.walk(thread, &memory, &mut runtimes);

    let mut cut = 0;
    for (seed, lies) in (0..2 * ROUNDS).map(|seed| (seed, seed >= ROUNDS)) {
        if lies && seed % 30 == 0 {
            // What a plug-in learns once, it has to be able to learn wrongly.
            runtimes = subject.runtimes();
        }
        let state = RefCell::new((fastrand::Rng::with_seed(seed), Vec::new()));
        let stack =
            subject.walk(thread, &Torn { memory: &memory, one_in: 4 << (seed % 8), lies, state }, &mut runtimes);
        cut += usize::from(stack.end.is_cut());
        let is_true = |pc| truth.frames.iter().any(|walked| walked.pc == pc);
        let mut unnamed = stack.frames.iter().filter(|walked| subject.table[walked.frame].places.is_empty());
        assert!(lies || unnamed.all(|walked| is_true(walked.pc)), "seed {seed} invented a frame");
    }
    assert!(cut > 0, "no walk noticed");
}

#[test]
fn python() {
    survives(
        "python3 -uc 'import time\ndef f(n): return sorted([n], key=lambda n: f(n - 1)) if n else print() or time.sleep(99)\nf(20)'",
    );
}

#[test]
fn erlang() {
    survives("erl -noshell -eval 'fun F(0) -> io:nl(), fun L() -> L() end(); F(N) -> F(N - 1) + 1 end(30)'");
}

#[test]
fn haskell() {
    survives(
        "ghc -e 'let f 0 = putStrLn \"\" >> System.IO.hFlush System.IO.stdout >> print (length [1 ..]); f n = f (n - 1) >> print n' -e 'f 30'",
    );
}

/// For a program that has to be a file. `command` runs in the folder that `source` is in.
fn survives_from(name: &str, source: &str, command: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), source).unwrap();
    survives(&format!("sh -c 'cd {} && {command}'", folder.path().display()));
}

#[test]
fn javascript() {
    let source = r#"const fs = require("fs");
        const f = n => n ? f(n - 1) + 1 : fs.writeSync(1, "\n") + fs.readSync(0, Buffer.alloc(1));
        f(30)"#;
    survives_from("deep.cjs", source, "exec node deep.cjs");
}

#[test]
fn a_javascript_function_gets_its_line_after_a_read_has_failed() {
    gets_its_line_later("node");
}

#[test]
fn a_compiled_javascript_function_gets_its_line_after_a_read_has_failed() {
    gets_its_line_later("node --sparkplug --always-sparkplug");
}

fn gets_its_line_later(node: &str) {
    let command = format!(r#"{node} -e '[1].map(() => fs.writeSync(1, "\n") + fs.readSync(0, Buffer.alloc(1)))'"#);
    let (mut subject, thread, _) = caught(&command);
    let memory = Cached::new(Remote(subject.child.id()));
    let lineless = |subject: &Subject, stack: &Unwound| {
        let table = &subject.table;
        let places = stack.frames.iter().flat_map(|walked| &table[walked.frame].places);
        places.filter(|place| table[place.function].name == "<anonymous [eval]>").count()
    };
    let spoils = |&reads: &usize| {
        let mut runtimes = subject.runtimes();
        let first = subject.walk(thread, &FailsOnce(&memory, Cell::new(reads)), &mut runtimes);
        let second = subject.walk(thread, &memory, &mut runtimes);
        assert_eq!(lineless(&subject, &second), 0, "read {reads}");
        lineless(&subject, &first) > 0
    };
    // Finding the runtime anew is slow, so this ends once enough failures have cost a line.
    assert_eq!((0..1000).filter(spoils).take(15).count(), 15);
}

#[test]
fn java() {
    let source = "class Deep {
        static int f(int n) throws Exception {
            if (n > 0) return f(n - 1) + 1;
            System.out.println();
            return System.in.read();
        }
        public static void main(String[] arguments) throws Exception { f(30); }
    }";
    survives_from("Deep.java", source, "exec java -XX:-UsePerfData Deep.java");
}

#[test]
fn go() {
    let source = r#"package main
        import "syscall"
        func f(n int) { if n > 0 { f(n - 1) } else { syscall.Write(1, []byte("\n")); syscall.Read(0, make([]byte, 1)) } }
        func main() { f(30) }"#;
    survives_from("deep.go", source, "go build deep.go && exec ./deep");
}

#[test]
fn ocaml() {
    let source = "let rec f n = if n > 0 then f (n - 1) + 1 else (print_newline (); read_int ()) let _ = f 30";
    survives_from("deep.ml", source, "ocamlopt -o deep deep.ml && exec ./deep");
}
