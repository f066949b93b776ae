//! Recordings that cannot be made here, put together by hand: from aarch64, from the kernel, with branch records.

use super::stacks;
use crate::limits::assert_refused;
use crate::safety::assert_pipe_is_not_opened;
use crate::support::Scratch;

const SAMPLE_BASICS: u64 = 0x107;
const CALLCHAIN: u64 = 1 << 5;
const BRANCH_STACK: u64 = 1 << 11;
const REGISTERS_AND_STACK: u64 = 3 << 12;
const KERNEL: u16 = 1;
const USER: u16 = 2;
const BASE: u64 = 0xaaaa_0000_0000;
const KERNEL_TEXT: u64 = 0xffff_8000_1000_0000;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(body.len() as u16 + 8).to_le_bytes(), body].concat()
}

/// The records of one aarch64 thread, sampled on `cpu-clock`.
struct Recording {
    fields: u64,
    records: Vec<u8>,
}

impl Recording {
    fn new(fields: u64) -> Self {
        let mut recording = Self { fields: SAMPLE_BASICS | fields, records: Vec::new() };
        recording.records.extend(record(3, 1 << 13, &[words(&[7 << 32 | 7]), padded("prog")].concat()));
        recording.map(USER, BASE, 0, "/on/the/board/prog");
        recording.map(KERNEL, KERNEL_TEXT, KERNEL_TEXT, "[kernel.kallsyms]_text");
        recording
    }

    fn map(&mut self, mode: u16, start: u64, offset: u64, path: &str) {
        self.records.extend(record(1, mode, &[words(&[7 << 32 | 7, start, 1 << 20, offset]), padded(path)].concat()));
    }

    fn sample(&mut self, mode: u16, ip: u64, rest: &[u64]) {
        let time = self.records.len() as u64;
        self.records.extend(record(9, mode, &words(&[&[ip, 7 << 32 | 7, time, 1000], rest].concat())));
    }

    fn attribute(&self) -> Vec<u8> {
        let (software, call_stack, all_registers) = (1, 1 << 11, (1 << 33) - 1);
        words(&[112 << 32 | software, 0, 1000, self.fields, 0, 0, 0, 0, 0, call_stack, all_registers, 0, 0, 0])
    }

    fn machine() -> Vec<u8> {
        [&8u32.to_le_bytes()[..], &padded("aarch64")].concat()
    }

    fn file(&self) -> Vec<u8> {
        let (data, size, has_machine) = (104 + 128, self.records.len() as u64, 1 << 6);
        let header = words(&[104, 128, 104, 128, data, size, 0, 0, has_machine, 0, 0, 0]);
        let parts = [header, self.attribute(), words(&[0, 0]), self.records.clone(), words(&[data + size + 16, 12])];
        [b"PERFILE2".to_vec(), parts.concat(), Self::machine()].concat()
    }

    fn compressed_pipe(&self) -> Vec<u8> {
        let head = [record(64, 0, &self.attribute()), record(80, 0, &[words(&[6]), Self::machine()].concat())];
        let packed = zstd::encode_all(&self.records[..], 1).unwrap();
        let pieces = packed.chunks(50).map(|piece| record(81, 0, piece));
        [b"PERFILE2".to_vec(), words(&[16])].into_iter().chain(head).chain(pieces).collect::<Vec<_>>().concat()
    }
}

const SOURCE: &str = "
.macro function name
.globl \\name; .type \\name, %function; \\name: .cfi_startproc
.endm
.macro end name
.cfi_endproc; .size \\name, . - \\name
.endm
function _start; .cfi_undefined x30; bl outer; brk 0; end _start
function outer; str x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x30, -16; bl leaf; brk 0; end outer
function leaf; fmla v0.4s, v1.4s, v2.4s; b leaf; end leaf
";
/// Offsets from `_start` of the two calls and of `leaf`.
const CALL_OF_OUTER: u64 = 0;
const CALL_OF_LEAF: u64 = 12;
const LEAF: u64 = 20;
const START: u64 = BASE + 0x1000;

/// Builds the program beside the recording, as somebody would who copied both from the board.
fn with_program() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("prog.s", SOURCE);
    let layout = "-Wl,-z,max-page-size=4096,-z,separate-code,--section-start=.text=0x1000";
    scratch
        .run(&format!("clang --target=aarch64-linux-gnu -fuse-ld=lld -nostdlib -static-pie {layout} -o prog prog.s"));
    scratch
}

fn with_stack_copies() -> Recording {
    let mut recording = Recording::new(REGISTERS_AND_STACK);
    let registers = [&[0; 30][..], &[START + CALL_OF_LEAF + 4, 0x7000, START + LEAF]].concat();
    let stack = [16, START + CALL_OF_OUTER + 4, 0, 16];
    for _ in 0..5 {
        recording.sample(USER, START + LEAF, &[&[2], &registers[..], &stack].concat());
    }
    recording
}

fn in_the_kernel() -> Recording {
    let mut recording = Recording::new(CALLCHAIN);
    let (kernel, user) = (-128i64 as u64, -512i64 as u64);
    let chain =
        [7, kernel, KERNEL_TEXT + 0x204, KERNEL_TEXT + 0x200, user, START + LEAF, START + CALL_OF_LEAF + 4, 0xbad];
    recording.sample(KERNEL, KERNEL_TEXT + 0x204, &chain);
    recording.records.extend(record(2, 0, &words(&[0, 3])));
    recording
}

fn with_branches() -> Recording {
    let mut recording = Recording::new(BRANCH_STACK);
    recording.sample(USER, START + LEAF, &[2, START + CALL_OF_LEAF, 0, 0, START + CALL_OF_OUTER, 0, 0]);
    recording
}

pub fn all_kinds_of_record() -> [Vec<u8>; 4] {
    [with_stack_copies().file(), in_the_kernel().file(), with_branches().file(), in_the_kernel().compressed_pipe()]
}

#[test]
fn aarch64_stacks_are_unwound_and_annotated() {
    let scratch = with_program();
    for file in [with_stack_copies().file(), with_stack_copies().compressed_pipe()] {
        scratch.write("perf.data", file);
        assert_eq!(scratch.run("emberprof export --format folded perf.data"), "_start;outer;leaf 5000\n");
    }
    let annotated = scratch.json("emberprof annotate --json perf.data");
    let instructions = annotated["regions"][0]["instructions"].as_array().unwrap();
    let hot = instructions.iter().find(|instruction| instruction["weight"] == 5000).unwrap();
    assert!(hot["text"].as_str().unwrap().starts_with("fmla"), "{hot}");
}

#[test]
fn branch_records_give_callers() {
    let scratch = with_program();
    scratch.write("perf.data", with_branches().file());
    assert_eq!(scratch.run("emberprof export --format folded perf.data"), "_start;outer;leaf 1000\n");
}

#[test]
fn kernel_frames_are_named_from_another_boots_symbols() {
    let scratch = with_program();
    scratch.write("perf.data", in_the_kernel().file());
    scratch.write(
        "kallsyms",
        "ffff900000000000 T _text\r\n\r\nffff900000000100 t el0_svc\rffff900000000200 T vfs_read\r\n",
    );
    let named = stacks(&scratch, "--kallsyms kallsyms perf.data");
    assert_eq!(named.0[0].0, ["[cut: no unwind information]", "outer", "leaf", "el0_svc", "vfs_read"]);
    assert_eq!(scratch.json("emberprof info --json perf.data")["lost"], 3);
    let unnamed = scratch.run("emberprof report perf.data 2>&1");
    assert!(unnamed.contains("[kernel]") && unnamed.contains("--kallsyms"), "{unnamed}");
}

#[test]
fn the_number_of_a_deferred_chain_is_not_taken_for_a_frame() {
    let (scratch, mut recording) = (Scratch::new(), Recording::new(CALLCHAIN));
    let (kernel, deferred) = (-128i64 as u64, -640i64 as u64);
    recording.sample(KERNEL, KERNEL_TEXT, &[4, kernel, KERNEL_TEXT, deferred, 0x1_0000_0001]);
    scratch.write("perf.data", recording.file());
    assert_eq!(stacks(&scratch, "perf.data").0[0].0, ["[kernel]"]);
}

#[test]
fn a_pipe_may_hold_more_than_memory_does() {
    let (scratch, hardware_trace) = (with_program(), 300 << 20);
    scratch.write("start", [with_stack_copies().compressed_pipe(), record(71, 0, &words(&[hardware_trace]))].concat());
    let pipe = format!("(cat start; head -c {hardware_trace} /dev/zero) |");
    let outcome = scratch.attempt(&format!("ulimit -d 200000; {pipe} emberprof info --json -"));
    assert!(outcome.stdout.contains(r#""samples":5"#) && !outcome.stderr.contains("cut short"), "{outcome:?}");
    assert_refused(&scratch, "TMPDIR=nowhere emberprof info - < start", "set TMPDIR");
}

#[test]
fn too_many_records_or_mappings_are_refused() {
    let (scratch, mut many) = (Scratch::new(), Recording::new(0));
    many.records.extend(record(99, 0, &[]).repeat(2 << 20));
    scratch.write("records", many.compressed_pipe());
    assert_refused(&scratch, "emberprof report records", "unpacks to more records than it has bytes");

    let mut forking = Recording::new(0);
    (1..2000).for_each(|number| forking.map(USER, number << 20, 0, "//anon"));
    for child in 8..50_000 {
        forking.records.extend(record(7, 0, &words(&[7 << 32 | child, 7 << 32 | child])));
        forking.records.extend(record(1, USER, &words(&[child << 32 | child, 0, 1, 0, 0])));
    }
    scratch.write("forks", forking.file());
    assert_refused(&scratch, "emberprof report forks", "more than 4000000 mappings");
}

#[test]
fn a_jitdump_that_is_huge_or_a_pipe_is_not_read() {
    let (scratch, mut recording) = (Scratch::new(), Recording::new(0));
    recording.map(USER, 1 << 20, 0, "/on/the/board/jit-7.dump");
    recording.sample(USER, 1 << 30, &[]);
    scratch.write("perf.data", recording.file());
    scratch.run("mkfifo jit-7.dump");
    assert_pipe_is_not_opened(&scratch, "jit-7.dump", "emberprof report perf.data");
    let report = scratch.run("rm jit-7.dump && truncate -s 1025M jit-7.dump && emberprof report perf.data 2>&1");
    assert!(report.contains("jit-7.dump was not read"), "{report}");
}

#[test]
fn warnings_stop_at_a_thousand() {
    let (scratch, mut recording) = (Scratch::new(), Recording::new(0));
    (0..2000).for_each(|number| recording.map(USER, 1 << 20, 0, &format!("/gone/jit-{number}.dump")));
    recording.sample(USER, 1 << 30, &[]);
    scratch.write("perf.data", recording.file());
    let notes = scratch.json("emberprof info --json perf.data")["notes"].to_string();
    assert!(notes.matches("is gone").count() == 1000 && notes.contains("only the first 1000 notes"), "{notes}");
}
