//! A binary as the unwinder sees it, with what it has learnt of each address.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::cfi::Tables;
use super::rule::{Formula, Rule};
use crate::arch::x86_64::{X86_64, bare, epilogue, prologue};
use emberprof_model::{Arch, FrameKind};
use emberprof_symbols::binary::Binary;

/// How far from a binary's entry point code without unwind information still counts as its start-up code.
const START_UP_CODE: u64 = 128;

/// It serves every process that maps the binary, on any of our threads.
pub struct Module {
    pub binary: Arc<Binary>,
    rules: Mutex<Rules>,
    is_plain: AtomicBool,
}

#[derive(Default)]
struct Rules {
    tables: Tables,
    starts: Starts,
    sites: FxHashMap<(u64, bool), Site>,
    /// What the code says where its unwind information has failed.
    second_opinions: FxHashMap<(u64, bool), Option<Arc<Rule>>>,
}

/// Where functions start that nothing tells of but the code that uses them, for each block of the binary.
type Starts = FxHashMap<u64, Vec<u64>>;

/// What holds at one address.
#[derive(Clone)]
pub(crate) struct Site {
    pub kind: FrameKind,
    pub rule: Option<Arc<Rule>>,
}

impl Module {
    /// Nothing of the binary is read until a stack passes through it.
    pub fn new(binary: Arc<Binary>) -> Arc<Self> {
        Arc::new(Self { binary, rules: Mutex::default(), is_plain: false.into() })
    }

    /// Whether it is known to hold no language runtime.
    pub fn is_plain(&self) -> bool {
        self.is_plain.load(Ordering::Relaxed)
    }

    pub fn mark_plain(&self) {
        self.is_plain.store(true, Ordering::Relaxed);
    }

    fn rules(&self) -> MutexGuard<'_, Rules> {
        self.rules.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What holds at one of the binary's own addresses, which is a return address unless it is `exact`.
    pub(crate) fn site(&self, address: u64, exact: bool) -> Site {
        let Rules { tables, starts, sites, .. } = &mut *self.rules();
        sites.entry((address, exact)).or_insert_with(|| find_site(&self.binary, tables, starts, address, exact)).clone()
    }

    /// A rule from the code alone, for an address whose own rule is wrong or needs a register that is not known.
    pub(crate) fn second_opinion(&self, address: u64, exact: bool) -> Option<Arc<Rule>> {
        let Rules { tables, starts, second_opinions, .. } = &mut *self.rules();
        let rule = second_opinions.entry((address, exact));
        rule.or_insert_with(|| by_prologue(&self.binary, tables, starts, address, exact).map(Arc::new)).clone()
    }
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.binary, &other.binary)
    }
}

impl Eq for Module {}

impl fmt::Debug for Module {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.binary.path().fmt(formatter)
    }
}

fn find_site(binary: &Binary, tables: &mut Tables, starts: &mut Starts, address: u64, exact: bool) -> Site {
    // A call can be a function's last instruction, so the caller is found at the byte before.
    let inside = if exact { address } else { address.wrapping_sub(1) };
    let mut rule = tables.rule(binary, inside);
    if binary.arch() == Arch::X86_64 {
        rule = bare::is_thread_start(binary, address).then(Rule::outermost).or(rule);
        rule = rule.or_else(|| bare::signal_return(binary, address));
    }
    // A return address that follows no call was planted there, by the kernel for a signal
    // handler or by a library for a coroutine. It is the start of a function, not its middle.
    let planted = !exact && rule.as_ref().map_or_else(|| !follows_call(binary, address), |rule| rule.signal);
    let kind = if exact || planted { FrameKind::Exact } else { FrameKind::Return };
    if rule.is_none() {
        let starts_up = address.wrapping_sub(binary.entry()) < START_UP_CODE && binary.entry() != 0;
        rule = if starts_up || planted && tables.rule(binary, address).is_some() {
            Some(Rule::outermost())
        } else {
            let exact = kind == FrameKind::Exact;
            by_epilogue(binary, address, exact).or_else(|| by_prologue(binary, tables, starts, address, exact))
        };
    }
    Site { kind, rule: rule.map(Arc::new) }
}

fn follows_call(binary: &Binary, address: u64) -> bool {
    let before = || binary.bytes_at(address.checked_sub(8)?)?.first_chunk();
    binary.arch() != Arch::X86_64 || before().is_none_or(epilogue::ends_in_call)
}

/// Whether a symbol names a part of a function, such as `f.cold` or clang's `f.__part.1`, and not something to call.
pub fn is_fragment(symbol: &str) -> bool {
    symbol.split('.').skip(1).any(|mark| ["cold", "warm", "eh", "__part"].contains(&mark))
}

/// As many bytes as an instruction can have, if it is one that can be followed.
fn fetch(binary: &Binary, address: u64) -> Option<[u8; 16]> {
    let (rest, mut bytes) = (binary.bytes_at(address).filter(|_| binary.arch() == Arch::X86_64)?, [0; 16]);
    bytes.iter_mut().zip(rest).for_each(|(byte, found)| *byte = *found);
    Some(bytes)
}

fn by_epilogue(binary: &Binary, address: u64, exact: bool) -> Option<Rule> {
    epilogue::layout_at(address, exact, |at| fetch(binary, at)).map(Rule::from)
}

fn by_prologue(binary: &Binary, tables: &mut Tables, starts: &mut Starts, address: u64, exact: bool) -> Option<Rule> {
    let inside = address.wrapping_sub(u64::from(!exact));
    // A part that was split off a function begins with the frame already built.
    let function = match binary.unwind_range_at(inside) {
        Some(range) => {
            (tables.rule(binary, range.start)?.frame_address == Formula::Register(X86_64::RSP, 8)).then_some(range)?
        }
        None => match binary.symbol_at(inside) {
            Some(symbol) => (!is_fragment(symbol.name)).then(|| symbol.range())?,
            None => bare_function(binary, starts, inside)?,
        },
    };
    prologue::layout_at(function, address, exact, |at| fetch(binary, at)).map(Rule::from)
}

/// The function at `address`, as far as the references to it and to its neighbours show.
fn bare_function(binary: &Binary, starts: &mut Starts, address: u64) -> Option<Range<u64>> {
    let (gap, _) = binary.gap_at(address).filter(|_| binary.arch() == Arch::X86_64)?;
    let block = address - address % bare::REACH;
    let starts =
        starts.entry(block).or_insert_with(|| bare::function_starts(binary, block..block.saturating_add(bare::REACH)));
    let (before, after) = starts.split_at(starts.partition_point(|&start| start <= address));
    Some(*before.last().filter(|start| gap.contains(start))?..after.first().map_or(gap.end, |&next| next.min(gap.end)))
}
