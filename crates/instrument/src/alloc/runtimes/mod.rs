//! Where each language runtime allocates in its own heap, and what its hooks' records mean.

mod beam;
mod cpython;
mod ghc;
mod go;
mod hotspot;
mod ocaml;
mod v8;

use std::ops::Range;
use std::sync::Arc;

use crate::abi::allocation::Signature;
use crate::abi::heaps::{HeapProbe, Hit, Pick, Value, WAITS};
use crate::abi::patch::Point;
use crate::supervisor::Module;
use emberprof_symbols::binary::{Binary, SymbolKind};
use emberprof_unwind::{Memory, Walked};

/// The heap of a runtime in one binary. Addresses are the binary's own.
pub struct Runtime {
    /// As in "the Java heap".
    pub name: &'static str,
    pub probes: Vec<Probe>,
    /// Its functions that give and take blocks as the C library's do.
    pub allocators: Vec<(u64, Signature)>,
    /// Its functions that keep dead objects for reuse, which would hide both the free and the next allocation. Each
    /// comes with how many it keeps.
    pub free_lists: Vec<(Range<u64>, u64)>,
    /// Parts of the names of the functions under which it takes memory from the system for the heap.
    pub growers: &'static [&'static str],
    /// How the names of its own functions start. Without any, all native code in its binary is its own.
    pub prefixes: &'static [&'static str],
    /// Whether a sampled object's end is seen, which takes that objects stay where they are.
    pub sees_frees: bool,
    /// Whether a copy of a thread's stack is enough to walk it.
    pub allows_copies: bool,
    /// Each process gets a fork of this.
    pub reader: Box<dyn Reader>,
}

impl Runtime {
    /// One whose objects move, and whose probes say all that there is to know.
    fn moving(name: &'static str, probes: Vec<Probe>) -> Self {
        Self {
            name,
            probes,
            allocators: Vec::new(),
            free_lists: Vec::new(),
            growers: &[],
            prefixes: &[],
            sees_frees: false,
            allows_copies: false,
            reader: Box::new(Plain),
        }
    }
}

/// The runtime that lives in a binary, if its heap can be hooked. That none does is found out quickly.
pub fn detect(binary: &Arc<Binary>) -> Option<Runtime> {
    let detectors =
        [cpython::detect, go::detect, hotspot::detect, v8::detect, ghc::detect, ocaml::detect, beam::detect];
    detectors.into_iter().find_map(|detect| detect(binary))
}

#[derive(Clone)]
pub struct Probe {
    pub hook: HeapProbe,
    pub point: Point,
    pub meaning: Meaning,
}

/// What a probe's record tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// A sample, whose amount is in bytes unless [`Reader::object`] knows better.
    Allocation,
    /// The object at the address in the amount may have been sampled, and is dead.
    Free,
    /// The amount is the heap's size after a collection.
    Size,
    /// The runtime is about to free all that the program has left, since it ends.
    Teardown,
    /// Something for [`Reader::notice`].
    Notice,
}

impl Probe {
    /// Writes a record at each entry of a function, and goes on at once.
    fn reporting(function: u64, meaning: Meaning, amount: Value) -> Self {
        let details = [Value::ZERO; 3];
        let hook = HeapProbe { function, guards: Vec::new(), amount, details, pick: Pick::All, flags: 0, resets: None };
        Self { hook, point: Point::Entry, meaning }
    }

    /// Counts bytes at the entry of a function, and takes the stacks of a sample of them.
    fn counting(function: u64, bytes: Value) -> Self {
        Self::reporting(function, Meaning::Allocation, bytes).picking(Pick::Bytes).with(WAITS)
    }

    fn picking(mut self, pick: Pick) -> Self {
        self.hook.pick = pick;
        self
    }

    fn with(mut self, flags: u32) -> Self {
        self.hook.flags |= flags;
        self
    }

    fn telling(mut self, details: [Value; 3]) -> Self {
        self.hook.details = details;
        self
    }

    fn if_above(mut self, above: Value, below: Value) -> Self {
        self.hook.guards.push((above, below));
        self
    }

    fn at_return(self) -> Self {
        Self { point: Point::Return, ..self }
    }
}

/// The process that a reader looks at, and what it answers besides its results.
pub struct Context<'a> {
    pub module: &'a Module,
    pub tid: u32,
    pub memory: &'a dyn Memory,
    /// On the monotonic clock, which a new part of the profile does not restart.
    pub time: u64,
    /// The mean interval between samples, if the user has set it.
    pub fixed_interval: Option<u64>,
    /// The mean interval that the thread can afford now.
    pub interval: u64,
    /// Whether the program was running before the recording began.
    pub is_attached: bool,
    /// How many hits the thread's probes that count down are to let pass next.
    pub countdown: Option<u64>,
    pub heap_size: Option<u64>,
    pub warning: Option<String>,
}

impl Context<'_> {
    fn loaded(&self, address: u64) -> u64 {
        address.wrapping_add(self.module.bias)
    }

    fn linked(&self, address: u64) -> u64 {
        address.wrapping_sub(self.module.bias)
    }

    fn store(&self, address: u64, word: u64) -> Option<()> {
        self.memory.write(address, &word.to_le_bytes())
    }
}

/// What is known of a sampled allocation.
#[derive(Default)]
pub struct Object {
    /// The bytes that it stands for, if the byte sampler did not pick it.
    pub weight: Option<u64>,
    pub size: Option<u64>,
    /// Where it is, if its free will be told by that.
    pub address: Option<u64>,
    pub class: Option<String>,
}

/// What is particular to a runtime in one process. All that it reads there, and all words of a record, may be anything.
pub trait Reader {
    /// The reader of a child that the process has forked.
    fn fork(&self) -> Box<dyn Reader>;

    /// Called when libraries have been loaded, after each batch of records, and now and then besides.
    fn tend(&mut self, _context: &mut Context) {}

    /// Puts back what it has written to the process, which stands still.
    fn leave(&mut self, _context: &mut Context) {}

    /// What its probes find as [`Value::Setting`] from now on.
    fn settings(&self) -> [u64; 3] {
        [0; 3]
    }

    fn notice(&mut self, _hit: &Hit, _context: &mut Context) {}

    /// `frames` are those of the hit, innermost first, and `stack` the memory that they were walked in.
    fn object(&mut self, _hit: &Hit, _frames: &[Walked], _stack: &dyn Memory, _context: &mut Context) -> Object {
        Object::default()
    }

    /// The class of what is in a block of one of its [allocators](Runtime::allocators), which starts with `header`.
    fn class_in(&self, _header: &[u64], _size: u64, _context: &Context) -> Option<String> {
        None
    }

    /// Whether it is still at the [teardown](Meaning::Teardown) that it has announced.
    fn is_torn_down(&self, _context: &Context) -> bool {
        false
    }

    /// The time up to which every object that it has not freed is known to have been in use.
    fn collected_until(&self, _now: u64) -> u64 {
        u64::MAX
    }

    /// The name of the function at one of its binary's own addresses.
    fn name_at<'a>(&'a self, binary: &'a Binary, address: u64) -> Option<&'a str> {
        binary.symbol_at(address).map(|symbol| symbol.name)
    }
}

struct Plain;

impl Reader for Plain {
    fn fork(&self) -> Box<dyn Reader> {
        Box::new(Self)
    }
}

fn address_of(binary: &Binary, name: &str) -> Option<u64> {
    binary.symbol(name).map(|symbol| symbol.address)
}

/// The functions whose symbols start with `prefix`, but for the parts and copies that a compiler makes.
fn functions_starting<'a>(binary: &'a Binary, prefix: &'a str) -> impl Iterator<Item = (&'a str, Range<u64>)> {
    let symbols = binary.symbols_where(|name| name.starts_with(prefix.as_bytes())).into_iter();
    let found = symbols.filter(|symbol| symbol.kind == SymbolKind::Function && !symbol.name.contains('.'));
    let mut found: Vec<_> = found.map(|symbol| (symbol.name, symbol.range())).collect();
    found.sort_unstable_by_key(|(_, range)| range.start);
    found.dedup_by_key(|(_, range)| range.start);
    found.into_iter()
}
