//! Finds the allocators in each binary, and plans their hooks.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::functions::{self, Custom};
use super::runtimes::{self, Probe, Runtime};
use crate::abi::allocation::{Hook, Signature};
use crate::abi::patch::{Callee, Point, Site};
use crate::arch::{self, Code, Hooks, Patch, Survey};
use crate::image;
use emberprof_model::Builder;
use emberprof_symbols::binary::{Binary, SymbolKind};
use emberprof_symbols::demangle;

/// Why a function is hooked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Allocator(Signature),
    /// An allocator's function ends in a jump to it, so that its returns are that function's.
    Tail {
        frees: bool,
    },
    /// It starts an exception or a long jump.
    Unwinder,
}

/// The hooks of one binary.
#[derive(Clone)]
pub struct Plan {
    pub patch: Rc<Patch>,
    /// Whether any is on a function that gives blocks other than mappings.
    pub allocates: bool,
    /// The runtime whose heap has hooks too.
    pub runtime: Option<Rc<Runtime>>,
}

/// Plans each binary once, however many processes load it.
pub struct Planner<'a> {
    /// Each with whether it has been found.
    custom: Vec<(&'a Custom, bool)>,
    plans: FxHashMap<*const Binary, (Arc<Binary>, Option<Plan>)>,
}

impl<'a> Planner<'a> {
    pub fn new(custom: &'a [Custom]) -> Self {
        Self { custom: custom.iter().map(|custom| (custom, false)).collect(), plans: FxHashMap::default() }
    }

    pub fn plan(&mut self, binary: &Arc<Binary>, builder: &mut Builder) -> Option<Plan> {
        if let Some((_, plan)) = self.plans.get(&Arc::as_ptr(binary)) {
            return plan.clone();
        }
        let (mut named, runtime) = (self.find(binary), runtimes::detect(binary));
        let allocators = runtime.iter().flat_map(|runtime| &runtime.allocators);
        named.extend(allocators.map(|&(address, signature)| (address, ("an allocator", Role::Allocator(signature)))));
        let plan = (!named.is_empty() || runtime.is_some()).then(|| self.hook(binary, &named, runtime, builder));
        self.plans.insert(Arc::as_ptr(binary), (Arc::clone(binary), plan.clone()));
        plan
    }

    /// The names that the user gave and no binary has had.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        self.custom.iter().filter(|(_, found)| !found).map(|(custom, _)| custom.name.as_str())
    }

    /// The functions that are hooked for their names, by address.
    fn find<'b>(&mut self, binary: &'b Binary) -> BTreeMap<u64, (&'b str, Role)> {
        let mut named = BTreeMap::new();
        // glibc's loader has private copies of these functions, for its own needs.
        if image::is_bare_loader(binary) {
            return named;
        }
        let symbols = binary.symbols_where(|name| !self.custom.is_empty() || functions::may_be_known(name));
        for symbol in symbols.into_iter().filter(|symbol| symbol.kind == SymbolKind::Function) {
            if let Some((custom, found)) = self.custom.iter_mut().find(|(custom, _)| custom.is_named(symbol.name)) {
                *found = true;
                named.insert(symbol.address, (symbol.name, Role::Allocator(custom.signature)));
            } else if let Some(signature) = functions::known(symbol.name) {
                named.entry(symbol.address).or_insert((symbol.name, Role::Allocator(signature)));
            } else if functions::unwinds(symbol.name) {
                named.entry(symbol.address).or_insert((symbol.name, Role::Unwinder));
            }
        }
        named
    }

    fn hook(
        &self,
        binary: &Arc<Binary>,
        named: &BTreeMap<u64, (&str, Role)>,
        runtime: Option<Runtime>,
        builder: &mut Builder,
    ) -> Plan {
        let probes = runtime.as_ref().map_or(&[][..], |runtime| &runtime.probes);
        let probed: Vec<_> = probes.iter().map(|probe| probe.hook.function).collect();
        let roots: Vec<_> = named.iter().filter(|(_, (_, role))| *role != Role::Unwinder).map(|(&at, _)| at).collect();
        // Reading all code of a large runtime would take longer than many programs run.
        let survey = match named.is_empty() {
            true => Survey::new(image::of_some(binary, &probed)),
            false => {
                Survey::around(image::with_tails(binary, &roots), &Vec::from_iter(named.keys().chain(&probed).copied()))
            }
        };
        let mut warn = |address: u64, trouble: &str| {
            if let Some(runtime) = runtime.as_ref().filter(|_| probed.contains(&address)) {
                let (name, binary) = (runtime.name, binary.name());
                builder.warn(format!("the {name} heap is seen only in part: {binary}+{address:#x} {trouble}"));
            }
            if let Some((symbol, Role::Allocator(_))) = named.get(&address) {
                builder.warn(format!("{} in {} {trouble}", demangle(symbol).0, binary.name()));
            }
        };
        let mut hooks = AllocHooks { binary, survey: &survey, roles: BTreeMap::new(), probes: BTreeMap::new() };
        for (number, probe) in probes.iter().enumerate() {
            match survey.image.function_starting(probe.hook.function) {
                Some(function) => hooks.probes.entry(function).or_default().push((number, probe)),
                None => warn(probe.hook.function, "was not counted: it begins inside another function"),
            }
        }
        for (&address, &(symbol, role)) in named {
            let Some(function) = survey.image.function_starting(address) else {
                warn(address, "was not counted: it begins inside another function");
                continue;
            };
            if survey.image.functions[function].watched {
                warn(address, "was not counted: it is Go code, whose stack can move during a call");
                continue;
            }
            if survey.facts[function].jumps_indirectly && self.custom.iter().any(|(custom, _)| custom.is_named(symbol))
            {
                warn(address, "has a jump through a pointer; if it ends in that, name the function that it jumps to");
            }
            hooks.roles.insert(function, role);
        }
        hooks.drop_synonyms();
        hooks.add_tails();
        // A jump to a function that turns out to have no room for hooks needs one itself.
        loop {
            let mut chosen: Vec<_> = hooks.roles.keys().chain(hooks.probes.keys()).copied().collect();
            chosen.sort_unstable();
            let (mut patch, refused) = arch::plan(&survey, &chosen, &mut hooks);
            if refused.is_empty() {
                let allocates =
                    hooks.roles.values().any(|role| matches!(role, Role::Allocator(Signature::Allocate { .. })));
                for (function, most) in runtime.iter().flat_map(|runtime| &runtime.free_lists) {
                    arch::exceed_bound(&mut patch, &survey.image, function.clone(), *most);
                }
                return Plan { patch: Rc::new(patch), allocates, runtime: runtime.map(Rc::new) };
            }
            for (function, refusal) in refused {
                hooks.roles.remove(&function);
                hooks.probes.remove(&function);
                warn(hooks.start(function), &format!("was not counted: {refusal}"));
            }
        }
    }
}

impl Role {
    fn only_frees(self) -> bool {
        matches!(self, Self::Tail { frees: true })
            || matches!(self, Self::Allocator(signature) if signature.only_frees())
    }
}

struct AllocHooks<'a> {
    binary: &'a Binary,
    survey: &'a Survey<'a>,
    roles: BTreeMap<usize, Role>,
    /// Each with its number.
    probes: BTreeMap<usize, Vec<(usize, &'a Probe)>>,
}

impl AllocHooks<'_> {
    fn start(&self, function: usize) -> u64 {
        self.survey.image.functions[function].range.start
    }

    /// Leaves out the functions that only jump to one with the same role. A second entry would forget the first's free.
    fn drop_synonyms(&mut self) {
        const MAX_SYNONYM: u64 = 12;
        let roles = self.roles.clone();
        self.roles.retain(|&function, role| {
            let (facts, code) = (&self.survey.facts[function], &self.survey.image.functions[function].range);
            let is_same = matches!(facts.tail_calls[..], [Callee::Function(next)] if next != function && roles.get(&next) == Some(role));
            !(is_same && facts.calls.is_empty() && code.end - code.start <= MAX_SYNONYM)
        });
    }

    /// Adds the functions that an allocator's call can return from.
    fn add_tails(&mut self) {
        let mut unseen: Vec<_> = self.roles.iter().map(|(&function, &role)| (function, role)).collect();
        unseen.retain(|&(_, role)| role != Role::Unwinder);
        while let Some((function, role)) = unseen.pop() {
            for &callee in &self.survey.facts[function].tail_calls {
                if let Callee::Function(next) = callee
                    && !self.survey.facts[next].fragment
                    && !self.roles.contains_key(&next)
                    && !self.returns_argument(callee)
                {
                    self.roles.insert(next, Role::Tail { frees: role.only_frees() });
                    unseen.push((next, role));
                }
            }
        }
    }

    fn returns_argument(&self, callee: Callee) -> bool {
        let name = match callee {
            Callee::Function(function) => self.binary.symbol_at(self.start(function)).map(|symbol| symbol.name),
            Callee::Slot(slot) => self.binary.slot_name(slot),
            Callee::Unknown => None,
        };
        name.is_some_and(functions::returns_argument)
    }

    fn probes_at(&self, function: usize, point: Point) -> impl Iterator<Item = &(usize, &Probe)> {
        self.probes.get(&function).into_iter().flatten().filter(move |(_, probe)| probe.point == point)
    }

    fn hook(&self, function: usize, point: Point) -> Option<Hook> {
        let (role, function) = (*self.roles.get(&function)?, self.start(function));
        match (role, point) {
            (Role::Unwinder, _) => (point == Point::Entry).then_some(Hook::Abandon),
            (Role::Allocator(signature), Point::Entry) => Some(Hook::Entry(signature)),
            (_, Point::Return) => Some(Hook::Return { function, frees: role.only_frees() }),
            (_, Point::TailCall(Callee::Function(callee))) if self.roles.contains_key(&callee) => None,
            (_, Point::TailCall(callee)) if self.returns_argument(callee) => Some(Hook::ReturnOfArgument { function }),
            (_, Point::TailCall(_)) => Some(Hook::HandOver),
            _ => None,
        }
    }
}

impl Hooks for AllocHooks<'_> {
    fn wants(&self, function: usize, point: Point) -> bool {
        self.hook(function, point).is_some() || self.probes_at(function, point).next().is_some()
    }

    fn emit(&mut self, site: Site, code: &mut Code) {
        self.probes_at(site.function, site.point)
            .for_each(|(number, probe)| arch::emit_heap_probe(&probe.hook, *number, code));
        self.hook(site.function, site.point).into_iter().for_each(|hook| arch::emit_allocation_hook(hook, code));
    }
}
