//! Small profiles for tests, written as text.

use emberprof_model::*;

/// A CPU profile with one sample a millisecond apart for each stack, whose weights are milliseconds.
///
/// A stack is frames between semicolons, outermost first. A frame is `[library!]function[:line][+inlined[:line]]…`.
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
    let object =
        builder.object(CodeObject { kind: ObjectKind::Binary, library: library.into(), ..CodeObject::default() });
    let place = |text: &str| {
        let numbered = text.rsplit_once(':').and_then(|(name, line)| Some((name, Some(line.parse().ok()?))));
        let (name, line) = numbered.unwrap_or((text, None));
        let file = line.map(|_| builder.file("src/app.c"));
        let function =
            builder.function(Function { name: name.into(), library: library.into(), file, ..Function::default() });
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
