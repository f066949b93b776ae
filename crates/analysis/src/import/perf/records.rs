//! The kernel's records, as `perf_event_open(2)` lays them out.
//!
//! Nothing is copied, since a sample can hold 64 kB of stack, and no length is trusted.

use std::borrow::Cow;

use perf_event_open_sys::bindings as sys;

use super::bytes::Bytes;
use super::events::Event;
use super::stream::Record;

/// The kernel keeps 15 bytes of a thread's name, and each thread that is forked gets a copy.
const MAX_NAME: usize = 64;

pub enum Parsed<'a> {
    Sample(Sample<'a>),
    Mapping(Mapping<'a>),
    Name {
        pid: u32,
        tid: u32,
        name: Cow<'a, str>,
        by_exec: bool,
    },
    Fork {
        pid: u32,
        tid: u32,
        parent_pid: u32,
        parent_tid: u32,
    },
    /// Records of any kind that found the ring full.
    Lost(u64),
    /// Samples that were dropped. A perf that writes both kinds counts the same samples in each.
    LostSamples(u64),
    Other,
}

#[derive(Default)]
pub struct Sample<'a> {
    pub in_kernel: bool,
    pub ip: Option<u64>,
    pub pid: u32,
    pub tid: u32,
    pub period: Option<u64>,
    /// The id and the running count of each event in the sampled one's group.
    pub counts: Vec<(u64, u64)>,
    pub chain: Option<Bytes<'a>>,
    /// Three words for each branch, of which the first is where it came from.
    pub branches: Option<Bytes<'a>>,
    /// Those of a 64-bit process.
    pub registers: Option<Bytes<'a>>,
    pub stack: &'a [u8],
}

/// Code that was mapped.
pub struct Mapping<'a> {
    pub in_kernel: bool,
    pub pid: u32,
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub build_id: Option<String>,
    pub path: Cow<'a, str>,
}

pub fn parse<'a>(record: &Record<'a>, event: &Event) -> Option<Parsed<'a>> {
    let (mut body, misc) = (Bytes(record.body), u32::from(record.misc));
    let mode = misc & sys::PERF_RECORD_MISC_CPUMODE_MASK;
    let in_kernel = mode != sys::PERF_RECORD_MISC_USER && mode != sys::PERF_RECORD_MISC_CPUMODE_UNKNOWN;
    Some(match record.kind {
        sys::PERF_RECORD_SAMPLE => Parsed::Sample(Sample { in_kernel, ..sample(body, event)? }),
        sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 if misc & sys::PERF_RECORD_MISC_MMAP_DATA == 0 => {
            let (pid, _, start, length, offset) = (body.u32()?, body.u32()?, body.u64()?, body.u64()?, body.u64()?);
            let identity = if record.kind == sys::PERF_RECORD_MMAP2 { body.take(32) } else { None };
            let identity = identity.filter(|_| misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0);
            let build_id = identity.map(|identity| hex::encode(&identity[4..][..usize::from(identity[0]).min(20)]));
            let end = start.saturating_add(length);
            Parsed::Mapping(Mapping { in_kernel, pid, start, end, offset, build_id, path: body.text() })
        }
        sys::PERF_RECORD_COMM => {
            let by_exec = misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0;
            Parsed::Name {
                pid: body.u32()?,
                tid: body.u32()?,
                name: Bytes(&body.0[..body.0.len().min(MAX_NAME)]).text(),
                by_exec,
            }
        }
        sys::PERF_RECORD_FORK => {
            Parsed::Fork { pid: body.u32()?, parent_pid: body.u32()?, tid: body.u32()?, parent_tid: body.u32()? }
        }
        sys::PERF_RECORD_LOST => Parsed::Lost(body.u64().and(body.u64())?),
        sys::PERF_RECORD_LOST_SAMPLES => Parsed::LostSamples(body.u64()?),
        _ => Parsed::Other,
    })
}

fn sample<'a>(mut body: Bytes<'a>, event: &Event) -> Option<Sample<'a>> {
    // The outer `None` is a record that is too short, and the inner one a field that the event lacks.
    let mut word = |field| if event.has(field) { body.u64().map(Some) } else { Some(None) };
    word(sys::PERF_SAMPLE_IDENTIFIER)?;
    let (ip, ids) = (word(sys::PERF_SAMPLE_IP)?, word(sys::PERF_SAMPLE_TID)?.unwrap_or(0));
    for field in [
        sys::PERF_SAMPLE_TIME,
        sys::PERF_SAMPLE_ADDR,
        sys::PERF_SAMPLE_ID,
        sys::PERF_SAMPLE_STREAM_ID,
        sys::PERF_SAMPLE_CPU,
    ] {
        word(field)?;
    }
    let period = word(sys::PERF_SAMPLE_PERIOD)?;
    let mut sample = Sample { ip, pid: ids as u32, tid: (ids >> 32) as u32, period, ..Sample::default() };

    if event.has(sys::PERF_SAMPLE_READ) {
        sample.counts = counts(&mut body, event)?;
    }
    if event.has(sys::PERF_SAMPLE_CALLCHAIN) {
        sample.chain = Some(body.u64().and_then(|length| body.words(length))?);
    }
    if event.has(sys::PERF_SAMPLE_RAW) {
        body.u32().and_then(|size| body.take(size.into()))?;
    }
    if event.has(sys::PERF_SAMPLE_BRANCH_STACK) {
        let asked = |flag: u32| u64::from(event.branch_sample_type & u64::from(flag) != 0);
        let count = body.u64()?;
        body.words(asked(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?;
        let branches = body.words(count.checked_mul(3)?)?;
        body.words(count * asked(sys::PERF_SAMPLE_BRANCH_COUNTERS))?;
        sample.branches = (asked(sys::PERF_SAMPLE_BRANCH_CALL_STACK) == 1).then_some(branches);
    }
    if event.has(sys::PERF_SAMPLE_REGS_USER)
        && let abi @ 1.. = body.u64()?
    {
        let registers = body.words(event.user_registers.count_ones().into())?;
        sample.registers = (abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64)).then_some(registers);
    }
    if event.has(sys::PERF_SAMPLE_STACK_USER)
        && let room @ 1.. = body.u64()?
    {
        let (stack, used) = (body.take(room)?, body.u64()?);
        sample.stack = &stack[..used.min(room) as usize];
    }
    Some(sample)
}

/// The counts of a group. A lone event's own count says nothing that its period does not.
fn counts(body: &mut Bytes, event: &Event) -> Option<Vec<(u64, u64)>> {
    let has = |flags: u32| u64::from((event.read_format & u64::from(flags)).count_ones());
    let times = has(sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING);
    let per_event = 1 + has(sys::PERF_FORMAT_ID | sys::PERF_FORMAT_LOST);
    if has(sys::PERF_FORMAT_GROUP) == 0 {
        return body.words(times + per_event).map(|_| Vec::new());
    }
    let members = body.u64()?;
    let mut entries = body.words(times).and(body.words(members.checked_mul(per_event)?))?;
    let member = || {
        let mut entry = entries.words(per_event).filter(|_| has(sys::PERF_FORMAT_ID) == 1)?;
        let count = entry.u64()?;
        Some((entry.u64()?, count))
    };
    Some(std::iter::from_fn(member).collect())
}
