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
mod imports;
mod nesting;
mod path_tree;
mod paths;
mod planner;
mod pointers;
mod reader;
mod selector;
mod tracer;
mod values;

use std::num::NonZeroU32;

pub use selector::Selector;
pub use values::{Role, ValueRule};

use self::catalog::Verdict;
use self::selector::Name;
use crate::image::LOADER_HOOK;
use crate::supervisor::Module;
use emberprof_linux::record::{Error, Outcome, Request};
use emberprof_model::{Mode, Run, is_system_library};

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
}

impl Options {
    fn selectors(&self) -> impl Iterator<Item = &Selector> {
        let filters = [&self.only, &self.except, &self.patch, &self.unpatch].into_iter().flatten();
        filters.chain(self.values.iter().map(|rule| &rule.selector))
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

    /// What the filters say of a function, or nothing if it is not to be hooked.
    fn judge(&self, function: &Name) -> Option<Verdict> {
        let [only, except, patch, unpatch] =
            [&self.only, &self.except, &self.patch, &self.unpatch].map(|list| selector::any(list, function));
        // Calls into system libraries come with the functions that make them.
        let is_hooked = !unpatch && (patch || self.patch.is_empty() || function.imported);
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
        shortest_call: Some(options.shortest).filter(|&shortest| shortest > 0),
        ..Run::default()
    };
    crate::recording::record(request, run, |session| tracer::Tracer::new(session, options))
}
