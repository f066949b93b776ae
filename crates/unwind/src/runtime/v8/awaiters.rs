//! The async functions that await the one that is running.
//!
//! V8 resumes an async function from a built-in whose context holds that function's state. The state has the
//! function's promise, and what awaits a promise has left such a context among its reactions.

use emberprof_symbols::binary::Binary;

use super::V8;
use super::functions::position_frame;
use super::heap::Heap;
use super::links::{bytecode_of, shared_of};
use super::positions::Position;
use crate::Walk;
use crate::runtime::generated::SampleTime;
use emberprof_model::FrameId;

const CONTEXT_EXTENSION: u64 = 32;
/// The length of the context of an `await`.
const AWAIT_CONTEXT_SLOTS: u64 = 3;
/// In the context of an element of `Promise.all` and its kin.
const CONTEXT_CAPABILITY: u64 = 40;
const CAPABILITY_PROMISE: u64 = 8;
const STATE_FUNCTION: u64 = 24;
const STATE_BYTECODE_OFFSET: u64 = 48;
const STATE_PROMISE: u64 = 80;
const PROMISE_REACTIONS: u64 = 24;
/// A reaction's two handlers and its own promise are among these, at places that depend on the version.
const REACTION_FIELDS: [u64; 4] = [16, 24, 32, 40];
const MAX_LINKS: usize = 1000;

pub struct AsyncLayout {
    state: u16,
    promise: u16,
    reaction: u16,
    capability: u16,
    function_context: u64,
}

impl AsyncLayout {
    pub fn of(binary: &Binary) -> Option<Self> {
        let constant = |name: &str| {
            let bytes = binary.bytes_at(binary.exported_symbol(&format!("v8dbg_{name}"))?.address)?;
            Some(u16::from_le_bytes(*bytes.first_chunk()?))
        };
        Some(Self {
            state: constant("type_JSAsyncFunctionObject__JS_ASYNC_FUNCTION_OBJECT_TYPE")?,
            promise: constant("type_JSPromise__JS_PROMISE_TYPE")?,
            reaction: constant("type_PromiseReaction__PROMISE_REACTION_TYPE")?,
            capability: constant("type_PromiseCapability__PROMISE_CAPABILITY_TYPE")?,
            function_context: constant("class_JSFunction__context__Context").map_or(32, u64::from),
        })
    }

    /// The state of the async function that an `await` with this context resumes.
    fn resumed_by(&self, context: u64, heap: Heap) -> Option<u64> {
        heap.length(context).filter(|&slots| slots == AWAIT_CONTEXT_SLOTS)?;
        heap.of_type(heap.field(context, CONTEXT_EXTENSION)?, self.state)
    }

    /// The promise that waits for this one, with the async function that it belongs to if there is one.
    fn next(&self, promise: u64, heap: Heap) -> Option<(u64, Option<u64>)> {
        let reaction =
            heap.of_type(heap.field(heap.of_type(promise, self.promise)?, PROMISE_REACTIONS)?, self.reaction)?;
        let fields = || REACTION_FIELDS.into_iter().filter_map(|offset| heap.field(reaction, offset));
        let handlers = || fields().filter(|&field| shared_of(field, heap).is_some());
        let contexts = || handlers().filter_map(|handler| heap.field(handler, self.function_context));
        if let Some(state) = contexts().find_map(|context| self.resumed_by(context, heap)) {
            return Some((heap.field(state, STATE_PROMISE)?, Some(state)));
        }
        let combined = contexts().find_map(|context| {
            heap.length(context).filter(|&slots| slots > AWAIT_CONTEXT_SLOTS)?;
            heap.field(heap.of_type(heap.field(context, CONTEXT_CAPABILITY)?, self.capability)?, CAPABILITY_PROMISE)
        });
        // The last field is beyond a reaction that has only three.
        let own =
            fields().take(if heap.layout.version < 12 { 3 } else { 4 }).find_map(|it| heap.of_type(it, self.promise));
        Some((combined.or(own)?, None))
    }
}

impl V8 {
    /// If the built-in's frame with this context has resumed an async function, pushes those that await that.
    pub(super) fn push_awaiters(&mut self, context: u64, walk: &mut Walk) -> Option<()> {
        let layout = self.async_layout.as_ref()?;
        let heap = Heap { layout: &self.layout, memory: walk.moment.stack };
        let resumed = layout.resumed_by(context, heap)?;
        let first = (heap.field(resumed, STATE_PROMISE)?, None);
        let chain = std::iter::successors(Some(first), |&(promise, _)| layout.next(promise, heap));
        let awaiters: Vec<_> = chain.take(MAX_LINKS).filter_map(|(_, state)| state).collect();
        for &state in &awaiters {
            let frame = self.suspended_frame(state, walk)?;
            walk.push(frame);
        }
        let outermost = self.suspended_frame(*awaiters.last().unwrap_or(&resumed), walk);
        let place = outermost.and_then(|frame| walk.table[frame].places.first());
        walk.names.task = place.map(|place| walk.table[place.function].name.clone());
        Some(())
    }

    fn suspended_frame(&mut self, state: u64, walk: &mut Walk) -> Option<FrameId> {
        let heap = Heap { layout: &self.layout, memory: walk.moment.stack };
        let time = SampleTime::of(walk);
        let closure = heap.field(state, STATE_FUNCTION)?;
        let shared = shared_of(closure, heap)?;
        let array = bytecode_of(shared, heap);
        if let Some(bytecode) = array.and_then(|it| self.functions.bytecode(it, &[closure], time, heap, walk.table)) {
            // It counts from the tagged pointer.
            let offset = heap.integer(state, STATE_BYTECODE_OFFSET).map(|raw| raw as u64);
            let offset = offset.map(|raw| raw.wrapping_add(1).wrapping_sub(self.layout.bytecode_start));
            return Some(bytecode.frame(offset.filter(|&it| it < bytecode.length).map(|it| it as u32), walk.table));
        }
        let source = self.functions.sources.at(shared, time, heap, walk.table)?;
        Some(position_frame(source.place(Position::default(), None), walk.table))
    }
}
