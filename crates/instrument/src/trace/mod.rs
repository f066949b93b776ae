//! Records every call of a program's functions, as `docs/tracing.md` describes.
//!
//! [`planner`] hooks each binary and enters what its hooks mean in the [`catalog`]. The [`reader`]
//! takes their events from the threads' blocks, a [`batch`] at a time. For each thread's [`calls`], [`nesting`] works
//! out which the events open and close, and an [`aggregator`] filters them, sums them by [`paths`] and stores them.
//! A [`fast_path`] does the same for long runs of plain calls, faster.

mod aggregator;
mod batch;
mod calls;
mod catalog;
mod cost;
mod fast_path;
mod gate;
mod imports;
mod nesting;
mod path_tree;
mod paths;
mod planner;
mod pointers;
mod reader;
mod selector;
mod tracer;
mod uftrace;
mod values;

use std::collections::BTreeMap;
use std::num::NonZeroU32;

pub use gate::Switch;
pub use selector::Selector;
pub use values::{Role, ValueRule, signal_named};

use self::catalog::Verdict;
use self::selector::Name;
use crate::image::LOADER_HOOK;
use crate::supervisor::Module;
use emberprof_linux::record::{Error, Outcome, Request};
use emberprof_model::{Mode, Run, is_system_library};
use emberprof_symbols::demangle;

/// What to trace, and what to keep of it.
#[derive(Debug, Default)]
pub struct Options {
    /// If there are any, only these functions and what they call are kept.
    pub only: Vec<Selector>,
    /// These functions and what they call are left out.
    pub except: Vec<Selector>,
    /// How deep calls are kept, counted from the nearest function of `only` or else from the outermost.
    pub depth: Option<NonZeroU32>,
    /// Calls that take fewer nanoseconds are left out.
    pub shortest: u64,
    /// If there are any, only these functions are hooked.
    pub patch: Vec<Selector>,
    /// These functions are not hooked. What they call still is.
    pub unpatch: Vec<Selector>,
    /// System libraries whose own functions are traced.
    pub libraries: Vec<Selector>,
    /// Whether calls into the other system libraries are left out.
    pub no_library_calls: bool,
    pub values: Vec<ValueRule>,
    /// Whether the arguments and results of all functions are recorded, where their types are known.
    pub all_values: bool,
    /// What a call of these functions does to the recording.
    pub switches: Vec<(Selector, Switch)>,
    /// The same for signals to a launched program.
    pub signals: Vec<(i32, Switch)>,
    /// Whether nothing is kept until the first [`Switch::On`].
    pub starts_off: bool,
    /// Whether a launched program's times off the processors are recorded.
    pub pauses: bool,
    /// Whether calls are chosen, and values read, by uftrace's conventions.
    pub like_uftrace: bool,
    /// Whether, by those, the calls that system libraries make of each other are kept too.
    pub nested_library_calls: bool,
    /// Whether the line that declares each function is recorded.
    pub declarations: bool,
    /// Whether patterns are for symbols as they are.
    pub mangled_names: bool,
    /// Symbols that binaries have been stripped of, by file name and offset in memory.
    pub symbols: BTreeMap<String, BTreeMap<u64, String>>,
}

impl Options {
    fn selectors(&self) -> impl Iterator<Item = &Selector> {
        let filters = [&self.only, &self.except, &self.patch, &self.unpatch].into_iter().flatten();
        filters.chain(self.values.iter().map(|rule| &rule.selector)).chain(self.switches.iter().map(|it| &it.0))
    }

    fn is_gated(&self) -> bool {
        self.starts_off || !self.switches.is_empty() || !self.signals.is_empty()
    }

    fn switch(&self, function: &Name) -> Option<Switch> {
        self.switches.iter().filter(|(selector, _)| selector.matches(function)).fold(None, |_, it| Some(it.1))
    }

    /// The name by which patterns know a symbol.
    fn name_of(&self, symbol: &str) -> String {
        if self.mangled_names { symbol.to_owned() } else { demangle(symbol).0 }
    }

    /// Whether any call can be left out for its name or its depth.
    fn has_scopes(&self) -> bool {
        !self.only.is_empty() || !self.except.is_empty() || self.depth.is_some()
    }

    fn levels(&self) -> u32 {
        self.depth.map_or(u32::MAX, NonZeroU32::get)
    }

    /// Whether the functions inside a module are traced.
    fn traces_inside(&self, module: &Module) -> bool {
        let (binary, name) = (&module.binary, module.binary.name());
        let is_chosen = self.libraries.iter().filter(|library| library.matches_library(&name)).count() > 0
            || self.patch.iter().any(|selector| selector.names_library(&name));
        let is_system = !module.is_program && is_system_library(binary.path());
        // The loader runs before any hook can, and has one of the supervisor's.
        (is_chosen || !is_system) && binary.exported_symbol(LOADER_HOOK).is_none()
    }

    /// Whether a module gets any hooks, be it only for the calls that it makes of others.
    fn hooks_inside(&self, module: &Module) -> bool {
        let binary = &module.binary;
        self.traces_inside(module)
            || self.nested_library_calls
                && !uftrace::is_basic(&binary.name())
                && binary.exported_symbol(LOADER_HOOK).is_none()
    }

    /// What the filters say of a function, or nothing if it is not to be hooked. One that `is_usual` needs no `patch`.
    fn judge(&self, function: &Name, is_usual: bool) -> Option<Verdict> {
        let [only, except] = [&self.only, &self.except].map(|list| selector::last(list, function).is_some());
        let is_hooked = match [&self.patch, &self.unpatch].map(|list| selector::last(list, function)) {
            [None, None] => is_usual,
            [patch, unpatch] => patch > unpatch,
        };
        is_hooked.then_some(match (only, except) {
            (_, true) => Verdict::Except,
            (true, false) => Verdict::Only,
            (false, false) => Verdict::Neutral,
        })
    }

    /// A message for each pattern that has matched nothing in a recording.
    pub fn unmatched(&self) -> impl Iterator<Item = String> {
        (self.selectors().filter_map(Selector::missed_function))
            .chain(self.libraries.iter().filter_map(Selector::missed_library))
            .chain(self.values.iter().filter_map(ValueRule::missed_types))
    }
}

pub fn record(request: &Request, options: &Options) -> Result<Outcome, Error> {
    let run = Run {
        mode: Mode::Trace,
        method: "patched entries and exits".to_owned(),
        is_gated: options.is_gated(),
        shortest_call: Some(options.shortest).filter(|&shortest| shortest > 0),
        ..Run::default()
    };
    crate::recording::record(request, run, |session| tracer::Tracer::new(session, options))
}
