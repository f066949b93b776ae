//! Heap profiles as text. tcmalloc writes `LIVE: BYTES [ALL: BYTES] @ ADDRESSES` for each stack, and jemalloc writes the
//! addresses first, and the counts on the next line.

use index_vec::{IndexVec, index_vec};

use super::code::Code;
use crate::import::CUT_SHORT;
use crate::import::bounded::{BoundedBuilder, Fault, Input, untimed};
use emberprof_model::{FrameId, FrameKind, Function, Mode, Profile, Sample, StackId, Unit, text};

const MAPS: &str = "MAPPED_LIBRARIES:";
/// What says that allocations were sampled, and comes before the mean number of bytes between two samples.
const SAMPLED: &str = "heap_v2/";
/// The most frames that tcmalloc's heap profiler and jemalloc keep.
const MAX_DEPTHS: [usize; 2] = [32, 128];

pub fn recognises(start: &str) -> bool {
    ["heap profile:", SAMPLED].iter().any(|opening| start.trim_start().starts_with(opening))
}

/// Some allocations.
#[derive(Clone, Copy)]
struct Amount {
    count: u64,
    bytes: u64,
}

impl Amount {
    /// What is live and what was ever allocated, from `1: 4096 [2: 8192]`.
    fn parse_both(text: &str) -> Option<[Self; 2]> {
        let mut numbers = text.split([':', '[', ']', ' ', '\t']).filter(|it| !it.is_empty()).map(|it| it.parse().ok());
        let mut next = || Some(Self { count: numbers.next()??, bytes: numbers.next()?? });
        Some([next()?, next()?])
    }

    /// The allocations that these samples stand for. A larger one is likelier to be sampled.
    fn unsampled(self, interval: Option<u64>) -> Self {
        let Some(interval) = interval.filter(|&interval| interval > 1 && self.count > 0 && self.bytes > 0) else {
            return self;
        };
        let chance = -(-(self.bytes as f64 / self.count as f64) / interval as f64).exp_m1();
        let scaled = |number: u64| (number as f64 / chance).round() as u64;
        Self { count: scaled(self.count), bytes: scaled(self.bytes) }
    }
}

pub fn read(input: &Input) -> Result<Profile, Fault> {
    let text = text::decode(input.bytes);
    let (stacks, maps) = match text.split_once(MAPS) {
        Some((stacks, maps)) => (stacks, Some(maps)),
        None => (&text[..text.rfind(['\n', '\r']).unwrap_or(0)], None),
    };
    let mut lines = (1..).zip(text::lines(stacks).map(str::trim)).filter(|(_, line)| !line.is_empty());
    let (_, heading) = lines.next().ok_or(Fault::Cut)?;
    let interval = heading.split_once(SAMPLED).and_then(|(_, interval)| interval.parse().ok());
    let mut builder =
        BoundedBuilder::new(if heading.starts_with(SAMPLED) { "jemalloc" } else { super::PRODUCER }, input);
    builder.measure(Mode::Alloc, Unit::Bytes, "");
    builder.run().period = interval;
    let mut code = Code::new(maps.unwrap_or(""), input, &mut builder)?;
    let thread = builder.thread(0, 0)?;

    let mut pending = None;
    for (number, line) in lines {
        let (amounts, addresses) = match (line.split_once('@'), line.strip_prefix("t*:")) {
            (Some(("", addresses)), _) => {
                pending = Some(addresses);
                continue;
            }
            (Some(both), _) => both,
            (None, Some(amounts)) if pending.is_some() => (amounts, pending.take().unwrap_or("")),
            // jemalloc's sums for the whole process, and each thread's part of a stack's.
            _ if line.starts_with(['t', 'f', '#']) => continue,
            _ => ("", ""),
        };
        let damaged = || Fault::damaged(format!("line {number} is not a stack with its counts"));
        let [live, all] = Amount::parse_both(amounts).ok_or_else(damaged)?.map(|amount| amount.unsampled(interval));
        let address = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
        if !addresses.split_ascii_whitespace().all(|word| address(word).is_some()) {
            return Err(damaged());
        }
        let addresses = addresses.split_ascii_whitespace().rev().filter_map(address);
        let stack = code.stack(addresses.map(|address| (address, FrameKind::Return)), &mut builder)?;
        let freed = Amount { count: all.count.saturating_sub(live.count), bytes: all.bytes.saturating_sub(live.bytes) };
        for (Amount { count, bytes }, freed) in [(live, None), (freed, Some(0))] {
            if bytes > 0 || count > 0 {
                builder.sample(Sample { freed, ..untimed(thread, stack, bytes, count) })?;
            }
        }
    }

    let samples = &builder.inner.profile.samples;
    if maps.is_none() && samples.is_empty() {
        return Err(Fault::Cut);
    }
    builder.inner.note(match samples.iter().any(|sample| sample.freed.is_some()) {
        true => "a heap profile has no times: weights are bytes allocated, and --live gives the bytes in use",
        false => "a heap profile has no times, and this one has only the bytes in use",
    });
    // The last mapping is one such as `[stack]`.
    if maps.is_none_or(|maps| !maps.ends_with(['\n', '\r', ']'])) {
        builder.warn(CUT_SHORT);
    }
    MAX_DEPTHS.into_iter().for_each(|depth| builder.mark_depth_limit(depth..=depth));
    let mut profile = code.finish(builder);
    drop_allocator_frames(&mut profile);
    Ok(profile)
}

/// jemalloc's stacks end in the code that takes them, which would otherwise have all of the weight.
fn drop_allocator_frames(Profile { samples, stacks, frames, functions, .. }: &mut Profile) {
    let is_allocator = |frame: FrameId| {
        let Some(Function { name, library, .. }) = frames[frame].places.last().map(|it| &functions[it.function]) else {
            return false;
        };
        ["libjemalloc", "libtcmalloc"].iter().any(|prefix| library.starts_with(prefix))
            || ["je_", "_rjem_", "prof_backtrace", "imalloc", "tcmalloc::"].iter().any(|it| name.starts_with(it))
    };
    let mut outside: IndexVec<StackId, StackId> = index_vec![StackId::EMPTY; stacks.count()];
    for (stack, caller, frame) in stacks.iter() {
        outside[stack] = if is_allocator(frame) && caller != StackId::EMPTY { outside[caller] } else { stack };
    }
    samples.iter_mut().for_each(|sample| sample.stack = outside[sample.stack]);
}
