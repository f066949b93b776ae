//! OCaml, whose code enters the runtime only about twice for each minor heap that it fills.
//!
//! So each sample weighs what the heap's pointer has covered since the last. For finer samples OCaml 4's limit is raised,
//! as its own signals do. That costs one more call of the runtime, which puts the limit back by itself.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Context, Meaning, Object, Probe, Reader, Runtime, address_of};
use crate::abi::heaps::{Hit, Pick, Value};
use emberprof_symbols::binary::Binary;
use emberprof_unwind::{Memory, Walked};

const ENTRY: &str = "caml_start_program";
/// A domain's state starts with the pointer and the limit, in an order that varies. These follow in OCaml 4.
const START_IN_4: u64 = 32;
const END_IN_4: i32 = 40;
const TRIGGER_IN_4: u64 = 72;
/// Where it may have the words of the major heap, before the most that those have been.
const MAJOR_WORDS_IN_4: [u64; 3] = [336, 328, 344];
const START_IN_5: u64 = 16;
const END_IN_5: i32 = 24;
const MIN_INTERVAL: u64 = 256;

pub fn detect(binary: &Arc<Binary>) -> Option<Runtime> {
    // Only a program's symbol table is worth reading through.
    let is_program = binary.has_section(".interp") || !binary.has_section(".dynsym");
    binary.exported_symbol(ENTRY).or_else(|| is_program.then(|| binary.symbol(ENTRY))?)?;
    let dispatch = address_of(binary, "caml_alloc_small_dispatch")?;
    let promote = address_of(binary, "caml_empty_minor_heap_promote");
    let (domain, end, empty) = match promote {
        Some(promote) => (Value::argument(0), END_IN_5, promote),
        None => {
            let state = Value::Address(address_of(binary, "Caml_state")?).load();
            (state, END_IN_4, address_of(binary, "caml_empty_minor_heap")?)
        }
    };
    let details = || [domain.field(0), domain.field(8), domain.clone()];
    let sample = Probe::counting(dispatch, domain.field(end)).picking(Pick::Countdown).telling(details());
    let mut probes = vec![
        if promote.is_some() { sample } else { sample.at_return() },
        Probe::reporting(empty, Meaning::Notice, domain.field(end)).telling(details()),
    ];
    // What the collector promotes goes through other functions.
    let major = ["caml_alloc_shr", "caml_alloc_shr_no_track_noexc", "caml_alloc_shr_noexc"];
    let bytes = || (Value::argument(0) + Value::Constant(1)) << 3;
    let major = major.into_iter().filter_map(|name| address_of(binary, name));
    probes
        .extend(major.map(|function| Probe::counting(function, bytes()).telling([bytes(), Value::ZERO, Value::ZERO])));
    let reader = Ocaml { is_4: promote.is_none(), limit_index: promote.map(|_| 0), ..Ocaml::default() };
    Some(Runtime {
        growers: &[
            "caml_alloc_for_heap",
            "caml_set_minor_heap",
            "caml_init_major_heap",
            "caml_mem_commit",
            "oldify",
            "caml_shared_try_alloc",
        ],
        prefixes: &["caml_", "alloc_", "intern_"],
        reader: Box::new(reader),
        ..Runtime::moving("OCaml", probes)
    })
}

#[derive(Clone, Default)]
struct Ocaml {
    is_4: bool,
    /// Which of a domain's first two words is the limit.
    limit_index: Option<usize>,
    domains: FxHashMap<u64, Domain>,
    raised: Option<Raised>,
}

#[derive(Clone, Copy, Default)]
struct Domain {
    /// The bytes of the minor heaps that it has emptied.
    emptied: u64,
    counted: u64,
}

#[derive(Clone, Copy)]
struct Raised {
    address: u64,
    ours: u64,
    before: u64,
}

impl Ocaml {
    fn pointer(&self, hit: &Hit) -> u64 {
        let [first, second, _] = hit.details;
        match self.limit_index {
            Some(index) => hit.details[1 - index],
            // While a signal is pending the limit is at the end.
            None if first.max(second) == hit.amount => first.min(second),
            None => first.max(second),
        }
    }

    /// A hit's domain, and the bytes in its minor heap.
    fn domain(&mut self, hit: &Hit, context: &Context) -> (&mut Domain, u64) {
        let used = hit.amount.saturating_sub(self.pointer(hit));
        let counted = if context.is_attached { used } else { 0 };
        (self.domains.entry(hit.details[2]).or_insert(Domain { emptied: 0, counted }), used)
    }

    /// Has the runtime called again after `stride` bytes, unless it would be by then anyway.
    fn raise_limit(&mut self, hit: &Hit, stride: u64, context: &Context) -> Option<()> {
        let domain = hit.details[2];
        let trigger = context.memory.field(domain, TRIGGER_IN_4)?;
        if self.limit_index.is_none() && hit.details[0] != hit.details[1] {
            self.limit_index = hit.details[..2].iter().position(|&word| word == trigger);
        }
        self.restore_limit(context);
        let address = domain.wrapping_add(8 * self.limit_index? as u64);
        let ours = self.pointer(hit).checked_sub(stride)? & !7;
        // Any other limit stands for work that the runtime has yet to do.
        (context.memory.u64(address)? == trigger && ours > trigger).then_some(())?;
        self.raised = Some(Raised { address, ours, before: trigger });
        context.store(address, ours)
    }

    fn restore_limit(&mut self, context: &Context) -> Option<()> {
        let Raised { address, ours, before } = self.raised.take()?;
        (context.memory.u64(address)? == ours).then(|| context.store(address, before))?
    }
}

impl Reader for Ocaml {
    fn fork(&self) -> Box<dyn Reader> {
        Box::new(self.clone())
    }

    fn leave(&mut self, context: &mut Context) {
        self.restore_limit(context);
    }

    fn notice(&mut self, hit: &Hit, context: &mut Context) {
        let (domain, used) = self.domain(hit, context);
        domain.emptied = domain.emptied.saturating_add(used);
        let major = |offset| {
            let [now, most] = *context.memory.words(hit.details[2].checked_add(offset)?, 2)? else { return None };
            (now >= 4096 && now <= most && now % 512 == 0 && most % 512 == 0).then_some(now.saturating_mul(8))
        };
        context.heap_size = self.is_4.then(|| MAJOR_WORDS_IN_4.into_iter().find_map(major)).flatten();
    }

    fn object(&mut self, hit: &Hit, _: &[Walked], _: &dyn Memory, context: &mut Context) -> Object {
        if let [size, _, 0] = hit.details {
            return Object { size: Some(size), ..Object::default() };
        }
        let (domain, used) = self.domain(hit, context);
        let weight = domain.emptied.saturating_add(used).saturating_sub(domain.counted);
        domain.counted += weight;

        let interval = context.interval.max(MIN_INTERVAL);
        let stride = interval / 2 + fastrand::u64(..interval);
        let start = context.memory.field(hit.details[2], if self.is_4 { START_IN_4 } else { START_IN_5 });
        let between_calls = start.map_or(0, |start| hit.amount.saturating_sub(start) / 2);
        context.countdown = Some(stride.checked_div(between_calls).unwrap_or(0).saturating_sub(1));
        // In OCaml 5 other domains write the limit at any time, and must not be overwritten.
        if self.is_4 {
            self.raise_limit(hit, stride, context);
        }
        Object { weight: Some(weight), ..Object::default() }
    }
}
