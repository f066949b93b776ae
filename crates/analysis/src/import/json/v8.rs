//! V8's sampled profiles, as `node --cpu-prof`, `node --heap-prof` and browsers' developer tools save them.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::cursor::{Cursor, Object, Text, is_cut};
use super::scaled;
use crate::import::bounded::{BoundedBuilder, Fault, Input, Named, script_library, untimed};
use emberprof_model::{Activity, FrameId, Language, Mode, Place, Sample, StackId, ThreadId, Unit};

/// The most frames of a stack that V8's profilers keep. The first is fixed, and inlined calls come on top of it.
const MAX_CPU_DEPTH: usize = 255;
const MAX_HEAP_DEPTH: usize = 128;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CallFrame<'a> {
    #[serde(borrow)]
    function_name: Text<'a>,
    #[serde(borrow)]
    url: Text<'a>,
    /// Where the function starts, counted from 0.
    line_number: Option<i64>,
}

impl CallFrame<'_> {
    /// The frame, named as a recording of our own would have it. The root of the tree has none.
    fn frame(&self, builder: &mut BoundedBuilder) -> Result<Option<FrameId>, Fault> {
        let url = &*self.url.0;
        let path = url.strip_prefix("file://").map_or(url.into(), |path| percent_decode_str(path).decode_utf8_lossy());
        let name = match &*self.function_name.0 {
            "(root)" if url.is_empty() => return Ok(None),
            "" => {
                let file = path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("eval");
                let line = self.line_number.filter(|&it| it >= 0).map(|it| format!(":{}", it.saturating_add(1)));
                Cow::Owned(format!("<anonymous {file}{}>", line.unwrap_or_default()))
            }
            name => name.into(),
        };
        let library = if path.is_empty() { "[javascript]" } else { script_library(&path) };
        let named = Named { name: &name, library, file: Some(&path), line: None, language: Language::JavaScript };
        builder.frame(named).map(Some)
    }

    fn activity(&self) -> Activity {
        match &*self.function_name.0 {
            "(idle)" => Activity::Blocked,
            "(garbage collector)" => Activity::Gc,
            _ => Activity::Running,
        }
    }
}

#[derive(Deserialize)]
struct LineTicks {
    line: i64,
    ticks: u64,
}

#[derive(Default)]
struct Node {
    frame: Option<FrameId>,
    activity: Activity,
    hits: u64,
    /// How many of its samples fell on each line. They are handed out from the end.
    lines: Vec<LineTicks>,
    stack: Option<StackId>,
}

/// A call tree and the samples on it. In a trace they come in many pieces.
#[derive(Default)]
pub struct CpuProfile {
    nodes: FxHashMap<i64, Node>,
    parents: FxHashMap<i64, i64>,
    /// The ids of the nodes in the order of the file.
    order: Vec<i64>,
    /// In microseconds, as are the steps from each sample to the next.
    pub start: f64,
    end: Option<f64>,
    pub deltas: Vec<f64>,
    pub samples: Vec<i64>,
    /// The line of each sample, which only a trace has.
    pub lines: Vec<i64>,
}

impl CpuProfile {
    pub fn add_nodes(&mut self, nodes: &mut Cursor, builder: &mut BoundedBuilder) -> Result<(), Fault> {
        nodes.elements(|cursor| {
            builder.charge_entry(0)?;
            let (mut node, mut id, mut parent, mut children) = (Node::default(), None, None, Vec::new());
            cursor.members(|name, value| {
                match name {
                    "id" => id = value.parse()?,
                    "parent" => parent = value.parse()?,
                    "children" => value.numbers(&mut children, builder)?,
                    "hitCount" => node.hits = value.parse()?,
                    "positionTicks" => value.numbers(&mut node.lines, builder)?,
                    "callFrame" => {
                        let called: CallFrame = value.parse()?;
                        (node.frame, node.activity) = (called.frame(builder)?, called.activity());
                    }
                    _ => {}
                }
                Ok(())
            })?;
            let id = id.ok_or_else(|| cursor.fault("a node has no id"))?;
            builder.charge(32 * children.len())?;
            self.parents.extend(children.into_iter().map(|child| (child, id)).chain(parent.map(|it| (id, it))));
            self.nodes.insert(id, node);
            self.order.push(id);
            Ok(())
        })
    }

    fn stack(&mut self, id: i64, builder: &mut BoundedBuilder) -> Result<StackId, Fault> {
        let (mut path, mut stack, mut next) = (Vec::new(), StackId::EMPTY, Some(id));
        while let Some(id) = next {
            let node = self.nodes.get(&id).ok_or_else(|| Fault::damaged(format!("node {id} is missing")))?;
            if let Some(known) = node.stack {
                stack = known;
                break;
            }
            path.push((id, node.frame));
            if path.len() > self.nodes.len() {
                return Err(Fault::damaged(format!("node {id} is among its own callers")));
            }
            next = self.parents.get(&id).copied();
        }
        for (id, frame) in path.into_iter().rev() {
            stack = frame.map_or(Ok(stack), |frame| builder.push(stack, frame))?;
            self.nodes.entry(id).or_default().stack = Some(stack);
        }
        Ok(stack)
    }

    /// A sample of a node, on `line` if that is given, and else on one of the lines that the node has ticks on.
    fn sample(
        &mut self,
        id: i64,
        line: Option<i64>,
        thread: ThreadId,
        builder: &mut BoundedBuilder,
    ) -> Result<Sample, Fault> {
        let mut stack = self.stack(id, builder)?;
        let node = self.nodes.entry(id).or_default();
        while node.lines.pop_if(|it| it.ticks == 0).is_some() {}
        let line = line.or_else(|| {
            let counted = node.lines.last_mut()?;
            counted.ticks -= 1;
            Some(counted.line)
        });
        if let Some(line) = line.and_then(|it| u32::try_from(it).ok()).filter(|&it| it > 0 && node.frame.is_some())
            && let Some((caller, frame)) = builder.inner.profile.stacks.split(stack)
        {
            let frame = &builder.inner.profile.frames[frame];
            let frame = builder.frame_of(frame.object, vec![Place { line: Some(line), ..frame.places[0] }])?;
            stack = builder.push(caller, frame)?;
        }
        Ok(Sample { activity: node.activity, ..untimed(thread, stack, 0, 1) })
    }

    /// The time of its last sample, in microseconds.
    pub fn last_time(&self) -> f64 {
        self.start + self.deltas.iter().sum::<f64>()
    }

    /// Adds the samples at their times on the file's clock. Each stands for the time until the next.
    pub fn add_samples(&mut self, thread: ThreadId, builder: &mut BoundedBuilder) -> Result<(), Fault> {
        let mut now = scaled(self.start, 1000);
        let time = |&delta: &f64| {
            now = now.saturating_add(scaled(delta, 1000));
            now.max(0) as u64
        };
        // V8 queues some samples out of order, so a step can be negative.
        let mut times: Vec<(u64, usize)> = self.deltas.iter().map(time).zip(0..self.samples.len()).collect();
        times.sort_unstable();
        let (Some(&(first, _)), Some(&(last, _))) = (times.first(), times.last()) else { return Ok(()) };
        let usual = (last - first) / (times.len() as u64 - 1).max(1);
        let end = self.end.map(|end| scaled(end, 1000).max(0) as u64).filter(|&end| end >= last);
        let ends = times.iter().skip(1).map(|it| it.0).chain([end.unwrap_or(last + usual)]);
        for (&(time, at), until) in times.iter().zip(ends) {
            let sample = self.sample(self.samples[at], self.lines.get(at).copied(), thread, builder)?;
            builder.sample(Sample { time, span: until - time, weight: until - time, ..sample })?;
        }
        Ok(())
    }

    /// Adds each node's count of samples, for a file that does not have the time of each.
    fn add_hits(&mut self, thread: ThreadId, builder: &mut BoundedBuilder) -> Result<(), Fault> {
        builder.measure(Mode::Event, Unit::Count, "samples");
        for id in std::mem::take(&mut self.order) {
            let node = self.nodes.entry(id).or_default();
            let (hits, activity) = (std::mem::take(&mut node.hits), node.activity);
            if hits > 0 {
                let stack = self.stack(id, builder)?;
                builder.sample(Sample { activity, ..untimed(thread, stack, hits, hits) })?;
            }
        }
        Ok(())
    }
}

/// Ends a profile to which [`CpuProfile::add_samples`] has added all that there is.
pub fn finish_samples(builder: &mut BoundedBuilder) {
    builder.measure(Mode::Wall, Unit::Nanoseconds, "");
    builder.inner.note("V8 samples by the clock, so a blocking call counts as running, and only `(idle)` as blocked");
    builder.run().clock_origin = builder.start_at_first_sample();
    builder.mark_depth_limit(MAX_CPU_DEPTH..=usize::MAX);
}

pub fn read_cpu_profile(file: &Object, _: &Input, builder: &mut BoundedBuilder) -> Result<(), Fault> {
    let mut profile = CpuProfile::default();
    is_cut(profile.add_nodes(&mut file.require("nodes")?, builder))?;
    if !profile.nodes.values().any(|node| node.frame.is_some()) && profile.nodes.len() > 1 {
        return Err(Fault::Lacks("no `callFrame` in its nodes, so it may be some other graph; name a profile"));
    }
    (profile.start, profile.end) = (file.value("startTime")?.unwrap_or(0.0), file.value("endTime")?);
    (profile.samples, profile.deltas) = (file.numbers("samples", builder)?, file.numbers("timeDeltas", builder)?);
    let thread = builder.thread(0, 0)?;
    if profile.deltas.is_empty() || profile.deltas.len() < profile.samples.len() {
        profile.add_hits(thread, builder)?;
        builder.inner.note("the file does not have the time of each sample, so samples are counted");
        builder.mark_depth_limit(MAX_CPU_DEPTH..=usize::MAX);
    } else {
        profile.add_samples(thread, builder)?;
        finish_samples(builder);
    }
    Ok(())
}

#[derive(Default)]
struct HeapNode {
    frame: Option<FrameId>,
    /// An estimate, which V8 has scaled up from its samples.
    bytes: Option<f64>,
}

pub fn read_heap_profile(file: &Object, _: &Input, builder: &mut BoundedBuilder) -> Result<(), Fault> {
    let mut nodes = Vec::new();
    let whole = file.require("head")?.tree(&mut nodes, builder, |node: &mut HeapNode, name, value, builder| {
        match name {
            "callFrame" => node.frame = value.parse::<CallFrame>()?.frame(builder)?,
            "selfSize" => node.bytes = value.parse()?,
            _ => {}
        }
        Ok(())
    });
    if !is_cut(whole)? && nodes.iter().all(|(_, node)| node.bytes.is_none()) {
        return Err(Fault::Lacks("no sizes, as a CPU profile from before 2016 has none; record it again"));
    }
    builder.measure(Mode::Alloc, Unit::Bytes, "");
    builder.inner.note("V8's heap profile has no times, and as a rule only what was still live when it was written");
    let thread = builder.thread(0, 0)?;
    let mut stacks: Vec<StackId> = Vec::new();
    for (parent, node) in nodes {
        let caller = parent.map_or(StackId::EMPTY, |parent| stacks[parent]);
        let stack = node.frame.map_or(Ok(caller), |frame| builder.push(caller, frame))?;
        stacks.push(stack);
        if let Some(bytes) = node.bytes.filter(|&bytes| bytes > 0.0) {
            builder.sample(untimed(thread, stack, bytes.round() as u64, 0))?;
        }
    }
    builder.mark_depth_limit(MAX_HEAP_DEPTH..=MAX_HEAP_DEPTH);
    Ok(())
}
