//! The functions of a callgrind file, with what each costs and calls.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Position;
use crate::import::bounded::{BoundedBuilder, Fault, Named, demangled, script_library, untimed};
use crate::import::mlmon::{FlatCopy, FlatCounts, FlatGraph, FlatName};
use emberprof_model::{Frame, FrameId, FrameKind, ObjectId, Place, Profile, StackEnd, StackId, ThreadId, library_name};

/// What Valgrind calls an object or a file that it does not know.
const UNKNOWN: &str = "???";

/// A function as it was called. Callgrind can count one apart by its depth of recursion, as `f'2`, and by its callers,
/// as `f'caller'main`.
#[derive(Clone, Copy)]
pub struct Context(usize);

struct Called<'a> {
    /// A position in [`Functions::functions`].
    function: usize,
    /// Whether an earlier call of the same function is still open.
    is_recursive: bool,
    /// Innermost first.
    callers: Vec<&'a str>,
}

struct Function {
    place: Place,
    object: ObjectId,
    counts: FlatCounts,
    callees: BTreeSet<usize>,
    is_called: bool,
}

#[derive(Default)]
pub struct Functions<'a> {
    /// Whether Callgrind itself wrote the names. To other writers a quote is a letter.
    pub has_contexts: bool,
    functions: Vec<Function>,
    /// By object and name, which is how reports tell functions apart.
    positions: FxHashMap<(&'a str, &'a str), usize>,
    contexts: Vec<Called<'a>>,
    context_positions: FxHashMap<(&'a str, &'a str), Context>,
    /// That of each sample so far.
    sampled: Vec<Context>,
}

impl<'a> Functions<'a> {
    pub fn context(
        &mut self,
        object: &'a str,
        file: &'a str,
        name: &'a str,
        builder: &mut BoundedBuilder,
    ) -> Result<Context, Fault> {
        // A script's functions are in no object, and many of its files can have a `<module>` or an `__init__`.
        let object = if object.is_empty() { file } else { object };
        builder.charge(object.len() + name.len())?;
        if let Some(&context) = self.context_positions.get(&(object, name)) {
            return Ok(context);
        }
        builder.charge_entry(2 * size_of::<&str>() * name.matches('\'').count())?;
        let mut callers = if self.has_contexts { split_at_quotes(name) } else { vec![name] };
        let function = self.function(object, file, callers.remove(0), builder)?;
        let is_recursive = callers.first().is_some_and(|depth| depth.parse::<u32>().is_ok());
        callers.drain(..usize::from(is_recursive));
        self.contexts.push(Called { function, is_recursive, callers });
        Ok(*self.context_positions.entry((object, name)).or_insert(Context(self.contexts.len() - 1)))
    }

    fn function(
        &mut self,
        object: &'a str,
        file: &str,
        name: &'a str,
        builder: &mut BoundedBuilder,
    ) -> Result<usize, Fault> {
        if let Some(&known) = self.positions.get(&(object, name)) {
            return Ok(known);
        }
        let library =
            &if object == file { script_library(known(file)).to_owned() } else { library_name(known(object)) };
        let (plain, language) = demangled(name);
        let place = builder.place(Named { name: &plain, library, file: Some(known(file)), line: None, language })?;
        let (object_id, counts) = (builder.object(library), FlatCounts::default());
        self.functions.push(Function { place, object: object_id, counts, callees: BTreeSet::new(), is_called: false });
        Ok(*self.positions.entry((object, name)).or_insert(self.functions.len() - 1))
    }

    /// Adds the cost of a call, which is that of all that the callee did.
    pub fn add_call(
        &mut self,
        caller: Context,
        callee: Context,
        cost: u64,
        builder: &mut BoundedBuilder,
    ) -> Result<(), Fault> {
        let (caller, callee) = (&self.contexts[caller.0], &self.contexts[callee.0]);
        self.functions[callee.function].is_called = true;
        let function = &mut self.functions[caller.function];
        // Where the depths of a recursion are not apart, what the inner calls cost is in the function's own lines.
        let is_counted = caller.is_recursive || callee.function == caller.function && !callee.is_recursive;
        function.counts.stack = function.counts.stack.saturating_add(if is_counted { 0 } else { cost });
        builder.charge(if function.callees.insert(callee.function) { 64 } else { 0 })
    }

    /// Adds the cost of some of a function's own code.
    pub fn add_cost(
        &mut self,
        context: Context,
        thread: ThreadId,
        file: &str,
        Position { address, line }: Position,
        cost: u64,
        builder: &mut BoundedBuilder,
    ) -> Result<(), Fault> {
        let Called { function, is_recursive, .. } = self.contexts[context.0];
        let Function { place, object, counts, .. } = &mut self.functions[function];
        counts.own = counts.own.saturating_add(cost);
        counts.stack = counts.stack.saturating_add(if is_recursive { 0 } else { cost });

        builder.charge(file.len())?;
        let file = Some(known(file)).filter(|file| !file.is_empty()).map(|file| builder.inner.file(file));
        let places = vec![Place { file, line: line.try_into().ok().filter(|&line| line > 0), ..*place }];
        let kind = if address == 0 { FrameKind::Position } else { FrameKind::Exact };
        let frame = builder.add_frame(Frame { object: *object, address, kind, places })?;
        let stack = builder.push(StackId::EMPTY, frame)?;
        self.sampled.push(context);
        builder.sample(untimed(thread, stack, cost, 0))
    }

    pub fn finish(self, mut builder: BoundedBuilder) -> Result<Profile, Fault> {
        if self.contexts.iter().any(|context| !context.callers.is_empty()) {
            self.add_callers(&mut builder)?;
            return Ok(builder.finish());
        }
        let total = builder.inner.profile.total();
        let mut graph = FlatGraph { counts_stacks: true, is_open: true, mutator: total, ..FlatGraph::default() };
        for (at, Function { place, object, mut counts, callees, .. }) in self.functions.into_iter().enumerate() {
            // A sum of profiles keeps only the functions that have samples.
            if counts.own == 0 {
                let (thread, frame) = (builder.thread(0, 0)?, builder.frame_of(object, vec![place])?);
                let stack = builder.push(StackId::EMPTY, frame)?;
                builder.sample(untimed(thread, stack, 0, 0))?;
            }
            // Functions that call each other are counted again at each turn, by writers that do not number the turns.
            counts.stack = counts.stack.min(total).max(counts.own);
            graph.names.push(FlatName { function: place.function, position: None, counts });
            graph.copies.push(FlatCopy { name: at, callees: callees.into_iter().collect(), counts });
        }
        let mut profile = builder.finish();
        graph.attach_to(&mut profile);
        Ok(profile)
    }

    /// Puts each sample under the callers that its function's name lists.
    fn add_callers(&self, builder: &mut BoundedBuilder) -> Result<(), Fault> {
        let mut by_name: FxHashMap<&str, usize> = FxHashMap::default();
        for (&(_, name), &function) in &self.positions {
            by_name.entry(name).and_modify(|first| *first = function.min(*first)).or_insert(function);
        }
        let mut outer = Vec::new();
        for Called { function, callers, .. } in &self.contexts {
            let frames = callers.iter().rev().map(|&name| self.frame_called(name, by_name.get(name), builder));
            let frames = frames.collect::<Result<Vec<_>, _>>()?;
            let outermost = callers.last().map_or(Some(function), |name| by_name.get(name));
            let is_root = outermost.is_some_and(|&function| !self.functions[function].is_called);
            outer.push((builder.stack(frames)?, if is_root { StackEnd::Root } else { StackEnd::DepthLimit }));
        }
        for (at, context) in self.sampled.iter().enumerate() {
            let (callers, end) = outer[context.0];
            let profile = &builder.inner.profile;
            let leaf = profile.stacks.leaf(profile.samples[at].stack);
            let stack = leaf.map_or(Ok(callers), |leaf| builder.push(callers, leaf))?;
            let sample = &mut builder.inner.profile.samples[at];
            (sample.stack, sample.end) = (stack, end);
        }
        Ok(())
    }

    fn frame_called(
        &self,
        name: &str,
        function: Option<&usize>,
        builder: &mut BoundedBuilder,
    ) -> Result<FrameId, Fault> {
        match function.map(|&function| &self.functions[function]) {
            Some(function) => builder.frame_of(function.object, vec![function.place]),
            None => builder.frame(Named { name, ..Named::default() }),
        }
    }
}

fn known(name: &str) -> &str {
    if name == UNKNOWN { "" } else { name }
}

/// The parts of a name between quotes. Those in angle brackets are Rust's lifetimes, or characters in a template.
fn split_at_quotes(name: &str) -> Vec<&str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (at, letter) in name.char_indices() {
        match letter {
            '<' if !["operator", "operator<"].iter().any(|it| name[..at].ends_with(it)) => depth += 1,
            '>' => depth = depth.saturating_sub(usize::from(!name[..at].ends_with('-'))),
            '\'' if depth == 0 => parts.push(&name[std::mem::replace(&mut start, at + 1)..at]),
            _ => {}
        }
    }
    parts.push(&name[start..]);
    parts
}
