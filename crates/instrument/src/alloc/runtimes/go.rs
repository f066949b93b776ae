//! Go, which samples its own allocations and notes when the sampled objects are swept.
//!
//! A program that never reads that profile has it turned off. It is then turned on, at a rate that starts fine and grows
//! to the usual one, and turned off again when we leave or are found to be gone.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Context, Meaning, Object, Probe, Reader, Runtime, address_of};
use crate::abi::heaps::{COPIES_TO_DETAIL, Held, Hit, Value, WAITS};
use crate::alloc::USUAL_INTERVAL;
use crate::image::addresses_in;
use emberprof_symbols::binary::Binary;
use emberprof_symbols::{GoFunction, GoTable};
use emberprof_unwind::{Memory, Walked};

/// In a goroutine: the end of its stack, and its thread, which starts with the goroutine of the system stack.
const G_STACK_END: i32 = 8;
const G_THREAD: i32 = 48;

const FIRST_RATE: u64 = 2 << 10;
/// After this many samples our rate is four times what it was.
const SAMPLES_PER_STEP: u64 = 600;
/// A sweep that has freed no sampled object for this many nanoseconds is taken to be done.
const QUIET_SWEEP: u64 = 250_000_000;

/// What a notice's amount can be.
const STARTED: u64 = 0;
const MARK_BEGAN: u64 = 1;
const MARK_ENDED: u64 = 2;
const SWEPT: u64 = 3;
const SWEEPING: u64 = 4;

pub fn detect(binary: &Arc<Binary>) -> Option<Runtime> {
    let table = GoTable::new(binary)?;
    let functions = table.functions().filter_map(|it| Some((it.name().strip_prefix("runtime.")?, it.range)));
    let functions: FxHashMap<_, _> = functions.collect();
    let start = |name| functions.get(name).map(|code| code.start);
    // Without a symbol, it is the variable that both of these read, themselves or through `nextSample`.
    let rate = address_of(binary, "runtime.MemProfileRate").or_else(|| {
        let read = |name| {
            let code = [name, "nextSample"].into_iter().filter_map(|name| functions.get(name));
            code.flat_map(|code| addresses_in(binary, code.clone())).collect::<Vec<_>>()
        };
        let is_data = |address: &u64| {
            let mut segments = binary.segments().iter();
            segments.any(|it| it.writable && address.wrapping_sub(it.address) < it.size)
        };
        let other = read("allocmcache");
        let shared = read("profilealloc").into_iter().filter(|it| other.contains(it) && is_data(it));
        shared.min_by_key(|address| address % 4096 == 0)
    })?;

    let argument = |position| Value::Register(Held::GoArgument(position));
    let goroutine = Value::Register(Held::Goroutine);
    let is_user_code = || goroutine.clone() - goroutine.field(G_THREAD).load();
    let details = [argument(1), Value::Address(rate).load(), goroutine.field(G_STACK_END)];
    let mut sample = Probe::reporting(start("profilealloc")?, Meaning::Allocation, argument(2)).with(WAITS);
    sample.hook.resets = Some(rate);
    let sample = sample.telling(details);
    let mut probes = vec![
        sample.clone().with(COPIES_TO_DETAIL).if_above(is_user_code(), Value::ZERO),
        sample.if_above(Value::Constant(1), is_user_code()),
        Probe::reporting(start("freeSpecial")?, Meaning::Free, argument(1)),
    ];
    let notices = [
        ("gcenable", STARTED, WAITS),
        ("finishsweep_m", MARK_BEGAN, 0),
        ("gcMarkTermination", MARK_ENDED, 0),
        ("mProf_PostSweep", SWEPT, 0),
        ("freeSpecial", SWEEPING, 0),
    ];
    probes.extend(notices.into_iter().filter_map(|(name, notice, flags)| {
        Some(Probe::reporting(start(name)?, Meaning::Notice, Value::Constant(notice as i32)).with(flags))
    }));
    let reader = Go {
        table: table.clone(),
        rate,
        own_rate: None,
        has_looked: false,
        has_left: false,
        samples: 0,
        drawn_at: FxHashMap::default(),
        cycle: None,
        collected_until: 0,
    };
    Some(Runtime {
        growers: &["runtime.sysMap", "runtime.sysAlloc", "runtime.mmap", "x_cgo_mmap"],
        prefixes: &["runtime.", "internal/runtime/"],
        sees_frees: true,
        reader: Box::new(reader),
        ..Runtime::moving("Go", probes)
    })
}

#[derive(Clone)]
struct Go {
    table: GoTable,
    /// The address of `MemProfileRate`.
    rate: u64,
    /// What we have written there.
    own_rate: Option<u64>,
    has_looked: bool,
    has_left: bool,
    /// Since our rate last changed.
    samples: u64,
    /// The rate at each thread's last sample, when the distance to its next was drawn.
    drawn_at: FxHashMap<u32, u64>,
    cycle: Option<Cycle>,
    collected_until: u64,
}

/// The latest collection.
#[derive(Clone, Copy)]
struct Cycle {
    began: u64,
    /// When it was last seen to sweep.
    swept: Option<u64>,
}

impl Go {
    /// Sets the rate if it is still `expected`. Otherwise it is the program's from now on.
    fn replace_rate(&mut self, expected: u64, rate: u64, context: &Context) {
        let address = context.loaded(self.rate);
        let is_ours = context.memory.u64(address) == Some(expected) && context.store(address, rate).is_some();
        self.own_rate = Some(rate).filter(|&rate| is_ours && rate != 0);
        self.samples = 0;
    }

    fn turn_on(&mut self, context: &mut Context) {
        self.has_looked = true;
        self.drawn_at.clear();
        let found = context.memory.u64(context.loaded(self.rate));
        match found.filter(|&found| found != 0 && Some(found) != self.own_rate) {
            None => self.replace_rate(found.unwrap_or(0), context.fixed_interval.unwrap_or(FIRST_RATE), context),
            Some(found) if context.fixed_interval.is_some_and(|interval| interval != found) => {
                let trouble = "--alloc-interval does not apply to a Go program that profiles its own heap";
                context.warning = Some(format!("{trouble}; its MemProfileRate is {found}"));
            }
            Some(_) => self.own_rate = None,
        }
    }

    /// `mallocgc` keeps its arguments, a size and a type, at the bottom of its caller's frame.
    fn class(&self, hit: &Hit, frames: &[Walked], stack: &dyn Memory, context: &Context) -> Option<String> {
        let name = |frame: &Walked| self.table.function_at(context.linked(frame.pc)).map(|it| GoFunction::name(&it));
        let caller = frames.get(frames.iter().take(4).position(|it| name(it) == Some("runtime.mallocgc"))? + 1)?;
        let link = if hit.registers.processor().link_register.is_some() { 8 } else { 0 };
        let (class, caller) = (stack.field(caller.sp, link + 8)?, name(caller)?);
        let is_slice = ["slice", "newarray"].iter().any(|part| caller.contains(part));
        Some(match class {
            0 if caller.ends_with("byteslice") => "[]uint8".to_owned(),
            0 if caller.contains("string") => "string".to_owned(),
            0 if is_slice => "[slice without pointers]".to_owned(),
            _ => format!("{}{}", if is_slice { "[]" } else { "" }, self.table.type_name(context.linked(class))?),
        })
    }
}

impl Reader for Go {
    fn fork(&self) -> Box<dyn Reader> {
        Box::new(self.clone())
    }

    fn tend(&mut self, context: &mut Context) {
        if context.is_attached && !self.has_looked {
            self.turn_on(context);
        }
        let found = context.memory.u64(context.loaded(self.rate));
        self.own_rate = self.own_rate.filter(|&rate| found.is_none_or(|found| found == rate));
        if found == Some(0) && self.has_looked && !self.has_left {
            context.warning = Some("it has set MemProfileRate to 0, so its heap was not seen from then on".to_owned());
        }
        let is_due = self.samples >= SAMPLES_PER_STEP && context.fixed_interval.is_none();
        if let Some(rate) = self.own_rate.filter(|&rate| is_due && rate < USUAL_INTERVAL) {
            self.replace_rate(rate, 4 * rate, context);
        }
    }

    fn leave(&mut self, context: &mut Context) {
        (self.has_looked, self.has_left) = (true, true);
        self.own_rate.into_iter().for_each(|rate| self.replace_rate(rate, 0, context));
    }

    fn settings(&self) -> [u64; 3] {
        [self.own_rate.is_some().into(), 0, 0]
    }

    fn notice(&mut self, hit: &Hit, context: &mut Context) {
        match (hit.amount, &mut self.cycle) {
            (STARTED, _) => self.turn_on(context),
            // A collection begins only when the one before has been swept.
            (MARK_BEGAN, cycle) => {
                let before = cycle.replace(Cycle { began: context.time, swept: None });
                self.collected_until = before.map_or(0, |cycle| cycle.began);
            }
            (MARK_ENDED, Some(Cycle { swept, .. })) | (SWEEPING, Some(Cycle { swept: swept @ Some(_), .. })) => {
                *swept = Some(context.time);
            }
            (SWEPT, Some(Cycle { began, swept: Some(_) })) => self.collected_until = *began,
            _ => {}
        }
    }

    fn object(&mut self, hit: &Hit, frames: &[Walked], stack: &dyn Memory, context: &mut Context) -> Object {
        // While it starts, the runtime may sample whatever it allocates, at a rate that it then gives up.
        let (address, rate) = (hit.details[0], if self.has_looked { hit.details[1] } else { 1 });
        self.samples += 1;
        // The distances between samples are exponential.
        let weight = match self.drawn_at.insert(context.tid, rate).unwrap_or(rate) {
            ..=1 => hit.amount,
            rate => (hit.amount as f64 / -(-(hit.amount as f64) / rate as f64).exp_m1()) as u64,
        };
        let class = self.class(hit, frames, stack, context);
        Object { weight: Some(weight), size: Some(hit.amount), address: Some(address), class }
    }

    fn collected_until(&self, now: u64) -> u64 {
        let is_done = |cycle: &Cycle| cycle.swept.is_some_and(|swept| now.saturating_sub(swept) > QUIET_SWEEP);
        self.cycle.filter(is_done).map_or(self.collected_until, |cycle| cycle.began)
    }

    fn name_at<'a>(&'a self, _: &'a Binary, address: u64) -> Option<&'a str> {
        // These two begin every stack, and stand for the program where none of its own functions is on it.
        Some(self.table.function_at(address)?.name()).filter(|name| !["runtime.main", "runtime.goexit"].contains(name))
    }
}
