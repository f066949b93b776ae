//! Small profiles for tests, written as text.

use super::diff::{Comparison, Diff, Trial};
use super::graph::{Choice, Kept};
use super::label::Grain;
use super::rows::rows_by;
use emberprof_model::*;

/// A CPU profile with one sample a millisecond apart for each stack, whose weights are milliseconds.
///
/// A stack is frames between semicolons, outermost first. A frame is `[library!]function[:line][+inlined[:line]]…`.
/// The library `[java]` has Java's methods, and `[kernel]` the kernel's functions.
pub fn profile(stacks: &[(&str, u64)]) -> Profile {
    let mut builder = Builder::new(Run { command: vec!["./app".into(), "two words".into()], ..Run::default() });
    let thread = builder.thread(Thread::new(7, 7, "app", "app"));
    for (at, &(stack, weight)) in (1..).zip(stacks) {
        let frames: Vec<FrameId> = stack.split_terminator(';').map(|text| frame(&mut builder, text)).collect();
        let stack = builder.stack(frames);
        builder.sample(Sample { count: weight, ..Sample::new(thread, at * MS, stack, weight * MS) });
    }
    builder.finish()
}

pub const MS: u64 = 1_000_000;

fn frame(builder: &mut Builder, text: &str) -> FrameId {
    let (library, places) = text.split_once('!').unwrap_or(("app", text));
    let kind = if library == "[kernel]" { ObjectKind::Kernel } else { ObjectKind::Binary };
    let language = if library == "[java]" { Language::Java } else { Language::Unknown };
    let object = builder.object(CodeObject { kind, library: library.into(), ..CodeObject::default() });
    let place = |text: &str| {
        let numbered = text.rsplit_once(':').and_then(|(name, line)| Some((name, Some(line.parse().ok()?))));
        let (name, line) = numbered.unwrap_or((text, None));
        let file = line.map(|_| builder.file("src/app.c"));
        let function = builder.function(Function { name: name.into(), library: library.into(), file, language });
        Place { function, file, line, bytecode: None }
    };
    let places: Vec<Place> = places.rsplit('+').map(place).collect();
    let address = 0x1000 + 16 * u64::from(places[0].line.unwrap_or(0));
    builder.named_frame(Frame { object, address, kind: FrameKind::Exact, places })
}

/// Allocations by one function each: its name, the bytes, and the milliseconds at which they were made and freed.
pub fn allocations(blocks: &[(&str, u64, u64, Option<u64>)]) -> Profile {
    let mut profile = profile(&blocks.iter().map(|&(name, ..)| (name, 1)).collect::<Vec<_>>());
    for (sample, &(_, bytes, made, freed)) in profile.samples.iter_mut().zip(blocks) {
        (sample.weight, sample.time, sample.freed) = (bytes, made * MS, freed.map(|time| time * MS));
    }
    let heap = HeapTotals { bytes: profile.total(), allocations: blocks.len() as u64, ..HeapTotals::default() };
    profile.run = Run { mode: Mode::Alloc, unit: Unit::Bytes, heap: Some(heap), ..profile.run };
    profile
}

/// A parallel build of 100 ms, with one sample for each process.
pub fn build() -> Profile {
    let processes = [
        (1, None, "make -j2", 0, 100, 3),
        (2, Some(0), "cc -c small.c", 1, 31, 30),
        (3, Some(0), "make -j2", 1, 2, 1),
        (3, Some(2), "cc -c big.c", 2, 81, 1),
        (4, Some(3), "/usr/lib/cc1 -quiet big.c", 2, 80, 78),
        (5, Some(0), "cc -c tiny.c", 32, 35, 3),
        (6, Some(0), "ld -o app", 82, 99, 17),
    ];
    let mut profile = profile(&processes.map(|(.., weight)| ("main", weight)));
    profile.run.duration = 100 * MS;
    profile.threads.clear();
    for (sample, (pid, parent, command, start, end, weight)) in profile.samples.iter_mut().zip(processes) {
        let arguments: Vec<String> = command.split(' ').map(String::from).collect();
        let name = library_name(&arguments[0]);
        let life = Life { start: Some(start * MS), end: Some(end * MS), cpu_time: Some(weight * MS) };
        let thread = Thread::new(pid, pid, &name, &name);
        let process = Process { pid, name, arguments, parent: parent.map(ProcessId::new), life, ..Process::default() };
        sample.thread = profile.threads.push(Thread { process_id: Some(profile.processes.push(process)), ..thread });
    }
    profile
}

/// Loops for x86-64, in hexadecimal.
pub mod loops {
    /// `movss xmm0, [rax]; mulss xmm0, xmm1; add rax, 4; cmp rax, rdx; jne`
    pub const SCALAR: &str = "f30f1000f30f59c14883c0044839d075ef";
    /// `vmulps ymm0, ymm1, [rax]; add rax, 32; cmp rax, rdx; jne`
    pub const VECTOR: &str = "c5f459004883c0204839d075f3";
    /// `movups xmm0, [rax]; mulps xmm0, xmm1; addss xmm2, xmm0; add rax, 16; cmp rax, rdx; jne`
    pub const SERIAL_SUM: &str = "0f10000f59c1f30f58d04883c0104839d075ed";
    /// `addss xmm0, [rax+8]; mov rax, [rax]; test rax, rax; jne`
    pub const CHASE: &str = "f30f584008488b004885c075f3";
}

/// A function `scale` of several parts: the code of each in hexadecimal, its line, and the milliseconds at its start.
pub fn machine_code(arch: Arch, parts: &[(&str, u32, u64)]) -> Profile {
    let mut profile = profile(&parts.iter().map(|&(.., weight)| ("scale:1", weight)).collect::<Vec<_>>());
    let Frame { object, places, .. } = profile.frames[0].clone();
    profile.objects[object].arch = arch;
    let mut code = Code { object, address: 0x2000, bytes: vec![], lines: vec![], labels: vec![], data: vec![] };
    for (sample, &(bytes, line, _)) in profile.samples.iter_mut().zip(parts) {
        let (address, places) = (code.address + code.bytes.len() as u64, vec![Place { line: Some(line), ..places[0] }]);
        let frame = profile.frames.push(Frame { object, address, kind: FrameKind::Exact, places: places.clone() });
        sample.stack = profile.stacks.add(StackId::EMPTY, frame);
        code.lines.push(CodeLine { address, places });
        code.bytes.extend(hex::decode(bytes).unwrap());
    }
    profile.code.push(code);
    profile
}

/// Gives a sample the labels in `key=value key=value`.
pub fn label(profile: &mut Profile, sample: usize, labels: &str) {
    let labels = labels.split(' ').filter_map(|label| label.split_once('='));
    let set = labels.map(|(key, value)| profile.labels.entries.push(Label::new(key, value))).collect();
    profile.samples[sample].labels = profile.labels.sets.push(set);
}

/// Real time: each stack with the millisecond at which it began and its length. One that ends in `sleep` is a wait.
pub fn real_time(stretches: &[(&str, u64, u64)]) -> Profile {
    let mut profile = profile(&stretches.iter().map(|&(stack, _, length)| (stack, length)).collect::<Vec<_>>());
    for (sample, &(stack, start, length)) in profile.samples.iter_mut().zip(stretches) {
        *sample = match stack.ends_with("sleep") {
            true => Sample { time: start * MS, span: length * MS, count: 1, activity: Activity::Blocked, ..*sample },
            false => Sample { time: (start + length) * MS, ..*sample },
        };
    }
    let duration = stretches.iter().map(|&(_, start, length)| (start + length) * MS).max().unwrap_or(0);
    profile.run = Run { mode: Mode::Wall, period: Some(MS), duration, ..profile.run };
    profile
}

/// The comparison of two single runs.
pub fn diff(before: &Profile, after: &Profile, how: Comparison) -> Diff {
    Diff::of(&[trial(before, how.grain)], &[trial(after, how.grain)], how).unwrap()
}

pub fn trial(profile: &Profile, grain: Grain) -> Trial {
    Trial::new(profile, rows_by(profile, grain, &Choice::default()), Kept::default())
}
