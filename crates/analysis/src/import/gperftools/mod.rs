//! What gperftools' CPU and heap profilers write, and jemalloc's after them: stacks of addresses, then the process's maps.

mod code;
mod heap;

use self::code::Code;
use super::CUT_SHORT;
use super::bounded::{BoundedBuilder, Fault, Input, untimed};
use emberprof_model::{FrameKind, Mode, Profile, Unit, text};

pub use self::heap::{read as read_heap, recognises as recognises_heap};

const PRODUCER: &str = "gperftools";
/// The most frames that the CPU profiler keeps, today and in old versions. One of them may be its own.
const MAX_DEPTHS: [usize; 2] = [254, 64];

/// The size of a word in a CPU profile, whose header is the words 0, 3, 0, the period and 0.
fn word_size(bytes: &[u8]) -> Option<usize> {
    [8, 4].into_iter().find(|&size| words(bytes, size).take(3).eq([0, 3, 0]))
}

fn words(bytes: &[u8], size: usize) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator {
    bytes.chunks_exact(size).map(|word| word.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

pub fn recognises_cpu(start: &[u8]) -> bool {
    word_size(start).is_some()
}

pub fn read_cpu(input: &Input) -> Result<Profile, Fault> {
    let size = word_size(input.bytes).ok_or(Fault::Cut)?;
    let (header, mut rest) = input.bytes.split_at_checked(5 * size).ok_or(Fault::Cut)?;
    let period = words(header, size).nth(3).unwrap_or(0).saturating_mul(1000);
    let mut builder = BoundedBuilder::new(PRODUCER, input);
    builder.measure(Mode::Cpu, Unit::Nanoseconds, "");
    builder.run().period = Some(period);

    // The maps come last, and nothing can be named without them.
    let records = rest;
    while take_record(&mut rest, size).is_some_and(|(count, _)| count > 0) {}
    let is_whole = records[..records.len() - rest.len()]
        .rchunks(3 * size)
        .next()
        .is_some_and(|end| words(end, size).eq([0, 1, 0]));
    let maps = text::decode(if is_whole { rest } else { &[] });
    let mut code = Code::new(&maps, input, &mut builder)?;

    let thread = builder.thread(0, 0)?;
    let mut rest = records;
    while let Some((count @ 1.., addresses)) = take_record(&mut rest, size) {
        let leaf = words(addresses, size).next();
        // Where the unwinder passed through the signal's frame, the interrupted address is there twice.
        let is_repeated = words(addresses, size).nth(1) == leaf;
        let callers = words(addresses, size).skip(1 + usize::from(is_repeated)).map(|it| (it, FrameKind::Return));
        let stack = code.stack(callers.rev().chain(leaf.map(|it| (it, FrameKind::Exact))), &mut builder)?;
        builder.sample(untimed(thread, stack, count.saturating_mul(period), count))?;
    }
    if !is_whole && builder.inner.profile.samples.is_empty() {
        return Err(Fault::Cut);
    } else if !is_whole || !maps.ends_with('\n') {
        builder.warn(CUT_SHORT);
    }
    MAX_DEPTHS.into_iter().for_each(|depth| builder.mark_depth_limit(depth - 1..=depth));
    Ok(code.finish(builder))
}

/// A count of samples and their addresses, innermost first.
fn take_record<'a>(bytes: &mut &'a [u8], size: usize) -> Option<(u64, &'a [u8])> {
    let mut header = words(bytes.split_off(..2 * size)?, size);
    let (count, depth) = (header.next()?, header.next()?);
    Some((count, bytes.split_off(..usize::try_from(depth).ok()?.checked_mul(size)?)?))
}
