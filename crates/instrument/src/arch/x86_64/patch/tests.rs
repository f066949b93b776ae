//! Patched code computes what the original does: random programs are run both ways, in this process.
#![allow(unsafe_code)]

use fastrand::Rng;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use super::*;
use crate::abi::area::{self, BLOCK_SIZE, CELL_SIZE};
use crate::abi::calls::Record;
use crate::abi::patch::{Extent, Point, Site};
use crate::arch::{CallTarget, Capture, Code, Probe, Source};

/// The room for a program and its data. Its trampolines follow.
const PROGRAM: usize = 64 << 10;
const DATA: usize = PROGRAM / 2;
/// The room for the program and its trampolines, and for the records of one stage.
const MEMORY: usize = 1 << 20;
const BLOCKS: usize = 16;
const ARCH_SET_GS: i32 = 0x1001;

/// Instructions on rax, rdx, rsi and rdi, of one to ten bytes. Some read the flags, and some the red zone.
const PLAIN: [&[u8]; 12] = [
    &[0x92],                                                       // xchg eax, edx
    &[0xf5],                                                       // cmc
    &[0x90],                                                       // nop
    &[0x01, 0xf8],                                                 // add eax, edi
    &[0x11, 0xc6],                                                 // adc esi, eax
    &[0x29, 0xd7],                                                 // sub edi, edx
    &[0x48, 0x19, 0xf2],                                           // sbb rdx, rsi
    &[0x0f, 0x42, 0xc7],                                           // cmovb eax, edi
    &[0x48, 0x8d, 0x3c, 0x47],                                     // lea rdi, [rdi + rax * 2]
    &[0x05, 0x15, 0x7c, 0x4a, 0x7f],                               // add eax, imm32
    &[0x48, 0xba, 1, 2, 3, 4, 5, 6, 7, 8],                         // mov rdx, imm64
    &[0x48, 0x89, 0x74, 0x24, 0xf8, 0x48, 0x03, 0x44, 0x24, 0xf8], // mov [rsp - 8], rsi; add rax, [rsp - 8]
];

/// What a displacement leads to.
#[derive(Clone, Copy)]
enum Aim {
    Statement(usize, usize),
    Data(usize),
}

/// Makes functions that end: they call only later ones, and each loop uses up some of r8.
struct Generator {
    random: Rng,
    bytes: Vec<u8>,
    /// The offset of each statement of each function.
    statements: Vec<Vec<usize>>,
    /// The end and the width of each displacement.
    displacements: Vec<(usize, usize, Aim)>,
    /// The entries of jump tables, each with its table's offset into the data.
    entries: Vec<(usize, Aim)>,
    functions: Vec<Range<usize>>,
}

impl Generator {
    fn program(seed: u64) -> (Vec<u8>, Vec<Range<usize>>) {
        let (bytes, statements, displacements, entries, functions) = Default::default();
        let mut this = Self { random: Rng::with_seed(seed), bytes, statements, displacements, entries, functions };
        let count = this.random.usize(2..7);
        (0..count).for_each(|function| this.function(function, count));
        this.bytes.resize(PROGRAM, 0);
        let offset = |aim| match aim {
            Aim::Statement(function, statement) => this.statements[function][statement],
            Aim::Data(offset) => DATA + offset,
        };
        for &(end, width, aim) in &this.displacements {
            this.bytes[end - width..end].copy_from_slice(&offset(aim).wrapping_sub(end).to_le_bytes()[..width]);
        }
        for (index, &(table, aim)) in this.entries.iter().enumerate() {
            let entry = offset(aim).wrapping_sub(DATA + table) as u32;
            this.bytes[DATA + 4 * index..][..4].copy_from_slice(&entry.to_le_bytes());
        }
        (this.bytes, this.functions)
    }

    fn aimed(&mut self, opcode: &[u8], width: usize, aim: Aim) {
        self.bytes.extend(opcode.iter().chain(&[0; 4][..width]));
        self.displacements.push((self.bytes.len(), width, aim));
    }

    /// A branch, or with no condition a jump. One that is `near` may be short.
    fn branch(&mut self, condition: Option<u8>, near: bool, aim: Aim) {
        match (condition, near && self.random.u8(..4) > 0) {
            (Some(condition), true) => self.aimed(&[0x70 + condition], 1, aim),
            (Some(condition), false) => self.aimed(&[0x0f, 0x80 + condition], 4, aim),
            (None, true) => self.aimed(&[0xeb], 1, aim),
            (None, false) => self.aimed(&[0xe9], 4, aim),
        }
    }

    fn pad(&mut self) {
        let filler = self.random.choice([0x90, 0xcc]).unwrap();
        self.bytes.resize(self.bytes.len().next_multiple_of(self.random.choice([1, 1, 8, 16]).unwrap()), filler);
    }

    fn function(&mut self, function: usize, count: usize) {
        let (start, last) = (self.bytes.len(), self.random.choice([0, 1, 2, 5, 12, 30]).unwrap());
        self.statements.push(Vec::new());
        for at in 0..last {
            self.statements[function].push(self.bytes.len());
            let ahead = [(); 2].map(|()| Aim::Statement(function, self.random.usize(at + 1..=last.min(at + 4))));
            let callee = self.random.choice(function + 1..count).map(|callee| Aim::Statement(callee, 0));
            let condition = Some(self.random.u8(..16));
            match (self.random.u8(..20), callee) {
                (0..3, _) => self.branch(condition, true, ahead[0]),
                (3, _) => self.branch(None, true, ahead[0]),
                (4, _) => {
                    self.bytes.extend([0x41, 0xff, 0xc8]); // dec r8d; jg
                    let back = self.random.usize(at.saturating_sub(3)..=at);
                    self.branch(Some(0xf), true, Aim::Statement(function, back));
                }
                (5, _) => {
                    self.bytes.push(0xc3);
                    self.pad();
                }
                (6, _) => self.aimed(&[0x03, 0x05], 4, Aim::Data(DATA - 8)), // add eax, [rip + ...]
                (7, _) => {
                    let table = 4 * self.entries.len();
                    self.entries.extend(ahead.map(|aim| (table, aim)));
                    self.aimed(&[0x48, 0x8d, 0x0d], 4, Aim::Data(table)); // lea rcx, [table]
                    self.bytes.extend([0x83, 0xe2, 0x01, 0x4c, 0x63, 0x0c, 0x91]); // and edx, 1; movsxd r9, [rcx + rdx * 4]
                    self.bytes.extend([0x49, 0x01, 0xc9, 0x41, 0xff, 0xe1]); // add r9, rcx; jmp r9
                }
                (8..10, Some(callee)) => self.aimed(&[0xe8], 4, callee),
                (10, Some(callee)) => self.branch(condition, false, callee),
                (11, Some(callee)) => {
                    self.aimed(&[0x48, 0x8d, 0x0d], 4, callee); // lea rcx, [callee]; call rcx
                    self.bytes.extend([0xff, 0xd1]);
                }
                _ => self.bytes.extend(self.random.choice(PLAIN).unwrap()),
            }
        }
        self.statements[function].push(self.bytes.len());
        self.bytes.push(0xc3);
        self.functions.push(start..self.bytes.len());
        self.pad();
    }
}

/// Hooks every point with the probes that tracing uses.
#[derive(Default)]
struct Everything(Vec<(Site, u16)>);

impl Hooks for Everything {
    fn wants(&self, _: usize, _: Point) -> bool {
        true
    }

    fn emit(&mut self, site: Site, code: &mut Code) {
        let captures = [Capture::Text(Source::ARGUMENTS[0]), Capture::Word(Source::Stack(1))];
        let probe = Probe { captures: &captures[..self.0.len() % 3], goroutine: false, red_zone: site.red_zone };
        self.0.push((site, probe.stack_drop(site.point)));
        probe.emit(self.0.len() as u32, code);
    }

    fn emit_with_target(&mut self, site: Site, target: &CallTarget, code: &mut Code) {
        let probe = Probe { captures: &[], goroutine: false, red_zone: site.red_zone };
        self.0.push((site, probe.stack_drop(site.point)));
        probe.emit_for_pointer(self.0.len() as u32, target, code);
    }
}

/// Runs the first function, and gives the registers and the arithmetic flags that it leaves.
fn run(code: &[u8], input: u64) -> [u64; 6] {
    let [mut rax, mut rdx, mut rsi, mut rdi, mut fuel, mut flags] = [input, !input, input << 7, input >> 3, 20, 0];
    // SAFETY: the generated code ends, changes only these registers, and writes only below the stack pointer.
    unsafe {
        std::arch::asm!(
            "cmp rax, rdx", "call r10", "pushfq", "pop r11",
            in("r10") code.as_ptr(), inout("r11") flags, inout("r8") fuel, out("rcx") _, out("r9") _,
            inout("rax") rax, inout("rdx") rdx, inout("rsi") rsi, inout("rdi") rdi,
        );
    }
    [rax, rdx, rsi, rdi, fuel, flags & 0x8c5]
}

/// Gives this thread an area whose supervisor seems alive, and memory that can be written and run.
///
/// The area is followed by its blocks, of which the last is linked to itself, so that no hook waits.
fn equip() -> (*mut u64, &'static mut [u8]) {
    let access = ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC;
    // SAFETY: the mappings are new and are never unmapped, and nothing else in this thread uses `gs`.
    unsafe {
        let map = |size| mmap_anonymous(std::ptr::null_mut(), size, access, MapFlags::PRIVATE).unwrap();
        let fields =
            map((BLOCKS + 2) * BLOCK_SIZE).map_addr(|address| address.next_multiple_of(BLOCK_SIZE)).cast::<u64>();
        fields.byte_add(area::MAY_PROBE).write(1);
        fields.byte_add(area::LIFELINE).write(fields.byte_add(area::MAY_PROBE) as u64);
        fields.byte_add(area::CURSOR).write(fields.byte_add(BLOCK_SIZE) as u64);
        for block in 1..=BLOCKS {
            let next = fields.byte_add(BLOCKS.min(block + 1) * BLOCK_SIZE);
            fields.byte_add(block * BLOCK_SIZE + area::LINK).write(next as u64);
        }
        assert_eq!(libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, fields), 0);
        (fields, std::slice::from_raw_parts_mut(map(MEMORY).cast(), MEMORY))
    }
}

/// Empties the blocks, and gives what they held unless the last may have been written over.
fn take_records(fields: *mut u64) -> Vec<Record> {
    // SAFETY: all lies in the mapping that only this thread uses.
    unsafe {
        let first = fields.byte_add(BLOCK_SIZE);
        let length = fields.byte_add(area::CURSOR).replace(first as u64) as usize - first as usize;
        let count = if length < (BLOCKS - 1) * BLOCK_SIZE { length / CELL_SIZE } else { 0 };
        let blocks = std::slice::from_raw_parts(first.cast::<[u64; 2]>(), count).chunks(area::CELLS + 1);
        blocks.flat_map(|block| block.iter().take(area::CELLS).copied().map(Record)).collect()
    }
}

#[test]
fn patched_code_computes_what_the_original_does_and_reports_every_call() {
    let (fields, memory) = equip();
    let base = memory.as_ptr() as u64;
    let (mut functions, mut refusals, mut calls) = (0, 0, 0);
    for seed in 0..1000 {
        let (program, ranges) = Generator::program(seed);
        let extent = |range: &Range<usize>| Extent {
            range: base + range.start as u64..base + range.end as u64,
            fragment: Some(false),
            watched: seed % 8 == 0,
        };
        let image = Image {
            segments: vec![(base, &program)],
            functions: ranges.iter().map(extent).collect(),
            ..Image::default()
        };
        let (mut hooks, chosen) = (Everything::default(), Vec::from_iter(0..ranges.len()));
        let (patch, refused) = plan(&Survey::new(image), &chosen, &mut hooks);
        (functions, refusals) = (functions + ranges.len(), refusals + refused.len());

        let inputs = [1, 0x9e37_79b9_7f4a_7c15, seed * 0x0101_0101];
        memory[..PROGRAM].copy_from_slice(&program);
        let expected = inputs.map(|input| run(memory, input));
        memory[PROGRAM..][..patch.size()].copy_from_slice(&patch.trampolines(base + PROGRAM as u64, 0));
        // The supervisor can die between any two stages.
        for (number, stage) in patch.stages(base + PROGRAM as u64).into_iter().enumerate() {
            for edit in stage {
                memory[(edit.address - base) as usize..][..edit.bytes.len()].copy_from_slice(&edit.bytes);
            }
            take_records(fields);
            assert_eq!(inputs.map(|input| run(memory, input)), expected, "seed {seed}, stage {number}");
        }

        let mut open = Vec::new();
        for record in take_records(fields).into_iter().filter(|record| record.meaning() != 0) {
            let (site, drop) = hooks.0[record.meaning() as usize - 1];
            let call = (site.function, record.place(drop));
            match site.point {
                Point::Entry => open.push(call),
                Point::Return | Point::TailCall(_) => assert_eq!(open.pop(), Some(call), "seed {seed}"),
                _ => {}
            }
            calls += usize::from(site.point == Point::Entry);
        }
        assert_eq!(open, [], "seed {seed}");
    }
    assert!(calls > 4000 && refusals * 2 < functions, "{calls} calls; {refusals} of {functions} functions refused");
}

#[test]
fn any_bytes_can_be_planned() {
    let mut random = Rng::with_seed(1);
    for seed in 0..300 {
        let (mut program, ranges) = Generator::program(seed);
        for _ in 0..random.usize(1..20) {
            program[random.usize(..ranges[ranges.len() - 1].end)] = random.u8(..);
        }
        let extent = |range: &Range<usize>| Extent {
            range: range.start as u64..range.end as u64,
            fragment: None,
            watched: false,
        };
        let landing_pads = vec![random.u64(..100)];
        let image = Image {
            segments: vec![(0, &program)],
            functions: ranges.iter().map(extent).collect(),
            landing_pads,
            ..Image::default()
        };
        let chosen = Vec::from_iter(0..ranges.len());
        let (patch, _) = plan(&Survey::new(image), &chosen, &mut Everything::default());
        let mut edits = patch.stages(PROGRAM as u64).concat();
        edits.sort_by_key(|edit| edit.address);
        assert!(edits.windows(2).all(|pair| pair[0].range().end <= pair[1].address), "edits overlap with seed {seed}");
    }
}
