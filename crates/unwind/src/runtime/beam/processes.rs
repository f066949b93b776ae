//! Erlang's processes: their names, and the stacks of those that no scheduler is running.

use std::ops::Range;

use super::Beam;
use super::code::Site;
use super::tables::is_generated;
use crate::{Memory, Suspended, Suspension, Walk};
use emberprof_model::StackEnd;

const PID_TAG: u64 = 3;
const PID_NUMBER_BITS: u32 = 15;
/// Where a `Process` may point to its registration, which has the process and then its name.
const PROCESS_REGISTRATION: Range<u64> = 32..72;
const REGISTERED_PROCESS: u64 = 16;
const REGISTERED_NAME: u64 = 32;
/// The fields of a `Process` among which are the address at which it goes on, and its state.
const PROCESS_FIELDS: Range<u64> = 96..768;
/// Where `erts_proc` may have its array of processes, whose length follows.
const TABLE_FIELDS: Range<u64> = 0..512;
/// A state starts with three copies of the priority.
const PRIORITIES: u32 = 0x3f;
const ALL_NORMAL: u32 = 0b10_10_10;
const ALL_HIGH: u32 = 0b01_01_01;
const ENDING: u32 = 3 << 10;
const ACTIVE: u32 = 1 << 13;
/// On a normal or a dirty scheduler, for its own code or for the system's.
const RUNNING: u32 = 1 << 15 | 1 << 21 | 3 << 29;

#[derive(Clone, Copy)]
pub struct ProcessTable {
    slots: u64,
    length: u64,
    state_offset: u64,
}

impl ProcessTable {
    fn find(variable: u64, memory: &dyn Memory) -> Option<Self> {
        let (slots, length) =
            TABLE_FIELDS.step_by(8).map(|offset| variable.wrapping_add(offset)).find_map(|field| {
                let slots = memory
                    .u64(field)
                    .filter(|&slots| memory.u64(slots).and_then(|it| number(it, memory)) == Some(0))?;
                let mut lengths = (8..32).step_by(4).filter_map(|offset| memory.u32(field.wrapping_add(offset)));
                Some((slots, lengths.find(|length| length.is_power_of_two() && *length >= 1024)?.into()))
            })?;
        // The first process is `init`, and the second purges code at a high priority.
        let all = Self { slots, length, state_offset: 0 }.all(memory)?;
        let second = all.iter().copied().find(|&process| number(process, memory) == Some(1))?;
        let priorities = |process: u64, offset| Some(memory.u32(process.checked_add(offset)?)? & PRIORITIES);
        let is_state =
            |&at: &u64| priorities(all[0], at) == Some(ALL_NORMAL) && priorities(second, at) == Some(ALL_HIGH);
        Some(Self { slots, length, state_offset: PROCESS_FIELDS.step_by(4).find(is_state)? })
    }

    fn all(self, memory: &dyn Memory) -> Option<Vec<u64>> {
        let mut slots = memory.words(self.slots, self.length)?;
        slots.retain(|&process| process != 0);
        Some(slots)
    }
}

/// The number in the id with which a `Process` starts.
fn number(process: u64, memory: &dyn Memory) -> Option<u32> {
    memory.u64(process).filter(|id| id & 15 == PID_TAG).map(|id| id as u32 >> 4)
}

impl Beam {
    /// Names the process that a scheduler is running. Its memory is soon used again, so a late look gives no name.
    pub(super) fn name_running(&self, process: u64, walk: &mut Walk) {
        if walk.require_hold().is_ok() {
            walk.names.task = self.name(process, walk.moment.stack);
        }
    }

    pub(super) fn all_processes(&mut self, walk: &mut Walk) -> Option<Vec<u64>> {
        let memory = walk.moment.stack;
        self.is_ready(walk).then_some(())?;
        self.processes = self.processes.or_else(|| ProcessTable::find(self.image.symbol("erts_proc")?, memory));
        self.processes?.all(memory)
    }

    pub(super) fn walk_waiting(&mut self, process: u64, walk: &mut Walk) -> Option<Suspended> {
        let memory = walk.moment.stack;
        let state_address = process.checked_add(self.processes?.state_offset)?;
        let state = memory.u32(state_address).filter(|state| state & (RUNNING | ENDING) == 0)?;
        walk.names.task = Some(self.name(process, memory)?);
        let stack = self.stack_of(process, walk)?;
        let fields = PROCESS_FIELDS.step_by(8).filter_map(|offset| memory.field(process, offset));
        let pc = fields.into_iter().find(|&word| is_generated(walk.space, word))?;
        walk.return_to(pc, stack.start);
        if let Site::Function(frame) = self.code.as_mut()?.site(pc, true, walk) {
            walk.push(frame);
        }
        let end = self.scan(stack.start, None, false, walk).err().unwrap_or(StackEnd::Root);
        let why = if state & ACTIVE != 0 { Suspension::Queued } else { Suspension::Waiting("receive".into()) };
        let live = walk.moment.live;
        let has_run = live.u32(state_address) != Some(state)
            || live.field(process, super::PROCESS_STACK_POINTER) != Some(stack.start);
        Some(Suspended { why, end, has_run })
    }

    fn name(&self, process: u64, memory: &dyn Memory) -> Option<String> {
        let number = number(process, memory)?;
        let fields = PROCESS_REGISTRATION.step_by(8).filter_map(|offset| memory.field(process, offset));
        let mut entries = fields.filter(|&it| it > 1 << 16 && memory.field(it, REGISTERED_PROCESS) == Some(process));
        let registered =
            entries.find_map(|entry| self.code.as_ref()?.atom(memory.field(entry, REGISTERED_NAME)?, memory));
        registered
            .or_else(|| Some(format!("<0.{}.{}>", number & ((1 << PID_NUMBER_BITS) - 1), number >> PID_NUMBER_BITS)))
    }
}
