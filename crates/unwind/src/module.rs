//! A binary as the unwinder sees it, with what it has learnt of each address.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::bare::Starts;
use super::cfi::Tables;
use super::rule::{Formula, Rule};
use crate::arch::processor;
use emberprof_model::FrameKind;
use emberprof_symbols::LinkAddr;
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
    pub(crate) fn site(&self, LinkAddr(address): LinkAddr, exact: bool) -> Site {
        let Rules { tables, starts, sites, .. } = &mut *self.rules();
        sites.entry((address, exact)).or_insert_with(|| find_site(&self.binary, tables, starts, address, exact)).clone()
    }

    /// A rule from the code alone, for an address whose own rule is wrong or needs a register that is not known.
    pub(crate) fn second_opinion(&self, LinkAddr(address): LinkAddr, exact: bool) -> Option<Arc<Rule>> {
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
    let mut rule = rule_of_system_code(binary, address, exact).or_else(|| tables.rule(binary, inside));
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

/// The rule where a thread starts or a signal handler returns. Unwind information there is often missing or partial.
fn rule_of_system_code(binary: &Binary, address: u64, exact: bool) -> Option<Rule> {
    let processor = processor(binary.arch());
    let frame = &processor.signal_frame;
    let is_signal_return =
        |offset| binary.bytes_at(address.wrapping_sub(offset)).is_some_and(|code| code.starts_with(frame.return_code));
    if is_signal_return(0) || exact && is_signal_return(frame.system_call_offset) {
        return Some(Rule::after_signal(processor));
    }
    bytes_before(binary, address).is_some_and(processor.starts_thread).then(Rule::outermost)
}

fn bytes_before<const N: usize>(binary: &Binary, address: u64) -> Option<&[u8; N]> {
    binary.bytes_at(address.checked_sub(N as u64)?)?.first_chunk()
}

fn follows_call(binary: &Binary, address: u64) -> bool {
    bytes_before(binary, address).is_none_or(processor(binary.arch()).ends_in_call)
}

/// Whether a symbol names a part of a function, such as `f.cold` or clang's `f.__part.1`, and not something to call.
pub fn is_fragment(symbol: &str) -> bool {
    symbol.split('.').skip(1).any(|mark| ["cold", "warm", "eh", "__part"].contains(&mark))
}

/// As many bytes as an instruction can have.
fn fetch(binary: &Binary, address: u64) -> Option<[u8; 16]> {
    let (rest, mut bytes) = (binary.bytes_at(address)?, [0; 16]);
    bytes.iter_mut().zip(rest).for_each(|(byte, found)| *byte = *found);
    Some(bytes)
}

fn by_epilogue(binary: &Binary, address: u64, exact: bool) -> Option<Rule> {
    (processor(binary.arch()).layout_by_epilogue)(address, exact, &|at| fetch(binary, at)).map(Rule::from)
}

fn by_prologue(binary: &Binary, tables: &mut Tables, starts: &mut Starts, address: u64, exact: bool) -> Option<Rule> {
    let inside = address.wrapping_sub(u64::from(!exact));
    let processor = processor(binary.arch());
    let at_entry = Formula::Register(processor.stack_pointer, processor.pushed_by_call());
    // A part that was split off a function begins with the frame already built.
    let function = match binary.unwind_range_at(inside) {
        Some(range) => (tables.rule(binary, range.start)?.frame_address == at_entry).then_some(range)?,
        None => match binary.symbol_at(inside) {
            Some(symbol) => (!is_fragment(symbol.name)).then(|| symbol.range())?,
            None => starts.function_at(binary, inside)?,
        },
    };
    (processor.layout_by_prologue)(function, address, exact, &|at| fetch(binary, at)).map(Rule::from)
}
