//! The cost-centre profile that a Haskell program writes under `+RTS -pj`.

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::cursor::{Object, Text, is_cut};
use crate::import::bounded::{BoundedBuilder, Fault, Input, Named};
use emberprof_model::{Activity, FrameId, Language, Mode, Sample, StackId, Unit};

/// What each node counts, in the order of [`Node::costs`].
const EVENTS: [&str; 3] = ["time", "alloc", "entries"];
const BUILT_IN: &str = "<built-in>";

#[derive(Deserialize)]
struct CostCentre<'a> {
    id: u64,
    #[serde(borrow)]
    label: Text<'a>,
    #[serde(borrow)]
    module: Text<'a>,
    #[serde(borrow, default)]
    src_loc: Text<'a>,
}

#[derive(Default)]
struct Node {
    centre: Option<u64>,
    costs: [u64; 3],
}

impl CostCentre<'_> {
    /// Its frame, and what the program does while that is innermost.
    fn read(&self, builder: &mut BoundedBuilder) -> Result<(FrameId, Activity), Fault> {
        let (label, module, location) = (&*self.label.0, &*self.module.0, &*self.src_loc.0);
        let name = if location == BUILT_IN { label.to_owned() } else { format!("{module}.{label}") };
        let (file, line) = source(location).unzip();
        let frame = builder.frame(Named { name: &name, library: module, file, line, language: Language::Haskell })?;
        let activity = match (location, module) {
            (BUILT_IN, "IDLE") => Activity::Blocked,
            (BUILT_IN, "GC") => Activity::Gc,
            _ => Activity::Running,
        };
        Ok((frame, activity))
    }
}

/// The file and the first line of a span such as `A.hs:51:1-39` or `A.hs:(55,1)-(56,77)`.
fn source(location: &str) -> Option<(&str, u32)> {
    let (file, line) = match location.rsplit_once(":(") {
        Some((file, span)) => (file, span.split(',').next()?),
        None => location.rsplit_once(':')?.0.rsplit_once(':')?,
    };
    Some((file, line.parse().ok()?))
}

pub fn read(file: &Object, input: &Input, builder: &mut BoundedBuilder) -> Result<(), Fault> {
    let event = builder.choose_event(&EVENTS, input)?;
    let tick = file.require("tick_interval")?.parse::<u64>()?.saturating_mul(1000);
    match EVENTS[event] {
        // The runtime's timer runs by the clock.
        "time" => builder.measure(Mode::Wall, Unit::Nanoseconds, ""),
        "alloc" => builder.measure(Mode::Event, Unit::Bytes, "allocation"),
        other => builder.measure(Mode::Event, Unit::Count, other),
    }
    builder.run().period = (event == 0).then_some(tick);
    if let Some(mut arguments) = file.get("arguments") {
        arguments.elements(|word| {
            builder.charge_entry(0)?;
            builder.run().command.push(word.parse()?);
            Ok(())
        })?;
    }

    let mut centres = FxHashMap::default();
    file.require("cost_centres")?.elements(|cursor| {
        let centre: CostCentre = cursor.parse()?;
        centres.insert(centre.id, centre.read(builder)?);
        Ok(())
    })?;
    let mut nodes = Vec::new();
    let is_cut = is_cut(file.require("profile")?.tree(&mut nodes, builder, |node: &mut Node, name, value, _| {
        match name {
            "id" => node.centre = value.parse()?,
            "ticks" => node.costs[0] = value.parse()?,
            "alloc" => node.costs[1] = value.parse()?,
            "entries" => node.costs[2] = value.parse()?,
            _ => {}
        }
        Ok(())
    }))?;

    let program: String = file.value("program")?.unwrap_or_default();
    let thread = builder.new_thread(0, 0, &program, &program)?;
    let mut stacks: Vec<StackId> = Vec::new();
    for (parent, node) in nodes {
        let Some(&(frame, activity)) = node.centre.and_then(|id| centres.get(&id)) else {
            return if is_cut { Ok(()) } else { Err(Fault::damaged("a cost centre is missing")) };
        };
        let stack = builder.push(parent.map_or(StackId::EMPTY, |parent| stacks[parent]), frame)?;
        stacks.push(stack);
        let cost = node.costs[event];
        if cost > 0 {
            let (weight, count) = if event == 0 { (cost.saturating_mul(tick), cost) } else { (cost, 0) };
            builder.sample(Sample { count, activity, ..Sample::new(thread, 0, stack, weight) })?;
        }
    }
    Ok(())
}
