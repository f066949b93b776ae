//! Shares a process's measured CPU time among its holds.
//!
//! Giving each hold the time since the one before would favour whatever a thread does first after a pause.

use emberprof_pipeline::{SampleEvent, Stack, StackSource, Target, Timestamp};

use crate::record::Session;

/// So many holds share the time of one stretch. Fewer would be weighed less alike, and more would blur the phases of
/// a program in which it gets more or less of the processors.
const HOLDS: usize = 16;

/// A hold that found its thread on a processor.
pub struct Hit {
    pub target: Target,
    pub time: Timestamp,
    pub stack: Stack,
    /// The mean time between looks at its thread. A thread that is looked at half as often counts twice.
    pub interval: u64,
}

pub struct Pool {
    hits: Vec<Hit>,
    /// The process's CPU time at the last hit, and as far as it has been shared out.
    measured: u64,
    shared: u64,
}

impl Pool {
    /// The process has used `cpu_time` before the recording.
    pub fn new(cpu_time: u64) -> Self {
        Self { hits: Vec::new(), measured: cpu_time, shared: cpu_time }
    }

    pub fn add(&mut self, hit: Hit, cpu_time: Option<u64>, session: &Session) {
        self.hits.push(hit);
        self.measured = self.measured.max(cpu_time.unwrap_or(0));
        if self.hits.len() >= HOLDS {
            self.share_out(session);
        }
    }

    /// Keeps from the holds some time that is accounted for otherwise.
    pub fn set_aside(&mut self, time: u64) {
        self.shared += time;
    }

    pub fn share_out(&mut self, session: &Session) {
        let time = self.measured.saturating_sub(self.shared);
        self.shared += time;
        let intervals: u64 = self.hits.iter().map(|hit| hit.interval).sum();
        for Hit { target, time: moment, stack, interval } in self.hits.drain(..) {
            let weight = (u128::from(time) * u128::from(interval) / u128::from(intervals)) as u64;
            session.table().submit(target, moment, Box::new(SampleEvent::new(StackSource::Walked(stack), weight)));
        }
    }
}
