//! Chooses the best sampler that the machine allows, and says why when it is not the usual one.

use std::io;

use super::by_events::ByEvents;
use super::by_polling::ByPolling;
use super::pace::Pace;
use super::{Event, Options, Sampler, rings};
use crate::perf::{Rate, Sampling};
use crate::procfs;
use crate::record::{Error, Program};
use emberprof_model::Builder;

/// The part of a thread's time that holds take beside perf events, for real time, and as the only source of CPU time.
const BESIDE_EVENTS: f64 = 0.015;
const REAL_TIME: f64 = 0.03;
const ALONE: f64 = 0.08;
/// The kernel's timer fires no more often than this, whatever period is asked of it.
const MIN_CLOCK_PERIOD: u64 = 10_000;

pub fn choose(program: &Program, options: &Options, builder: &mut Builder) -> Result<Box<dyn Sampler>, Error> {
    let event = options.event.clone().unwrap_or_default();
    let interval = event.period.filter(|_| event.is_clock()).unwrap_or(1_000_000_000 / options.frequency);
    let interval = interval.max(MIN_CLOCK_PERIOD);
    let pace = |usual| Pace::new(interval, options.hold_budget.unwrap_or(usual));
    let polling = |builder: &mut Builder, usual| -> Result<Box<dyn Sampler>, Error> {
        procfs::state(program.pid, program.pid).map_err(|_| program.denied())?;
        let lacking = "holds need /proc/PID/schedstat, which this kernel lacks; use one built with CONFIG_SCHED_INFO";
        procfs::schedule(program.pid, program.pid).ok_or_else(|| Error::Unavailable(lacking.to_owned()))?;
        (builder.profile.run.method, builder.profile.run.period) = ("holds".to_owned(), Some(interval));
        Ok(Box::new(ByPolling::new(program.pid, options.wall, pace(usual))))
    };
    if options.wall {
        return polling(builder, REAL_TIME);
    }

    let period = if event.is_clock() { Some(interval) } else { event.period };
    let rate = period.map_or(Rate::Frequency(options.frequency), Rate::Period);
    let sampling =
        Sampling { counter: event.counter, rate, kernel: event.kernel, stack: 8, from_exec: program.is_launched() };
    match sampling.probe().and_then(|()| rings::open(program.pid, sampling)) {
        Ok(events) => {
            let run = &mut builder.profile.run;
            (run.method, run.event, run.period) = ("perf events".to_owned(), event.name.clone(), period);
            let first_pace = event.follows_time().then(|| pace(BESIDE_EVENTS));
            Ok(Box::new(ByEvents::new(events, period.unwrap_or(1), event.kernel, first_pace)))
        }
        Err(error) if event.is_clock() && (!event.kernel || Event::default().probe().is_err()) => {
            builder.note(format!("holds took all samples, at a lower rate, because {}", why_no_events(&error)));
            polling(builder, ALONE)
        }
        Err(error) => Err(Error::Unavailable(why_not(&event, rate, &error))),
    }
}

/// Why perf events cannot be had, and what would change that.
pub fn why_no_events(error: &io::Error) -> String {
    let paranoid = procfs::setting("kernel/perf_event_paranoid").unwrap_or(0);
    match error.raw_os_error() {
        Some(libc::EMFILE) => "perf events need more open files than are allowed; raise `ulimit -Hn`".to_owned(),
        _ if Event::default().probe().is_ok() => format!("perf's rings were refused ({error}); raise `ulimit -l`"),
        Some(libc::EACCES) if paranoid > 2 => format!(
            "kernel.perf_event_paranoid is {paranoid}; `sudo sysctl kernel.perf_event_paranoid=2` allows perf events"
        ),
        Some(libc::EPERM | libc::EACCES) => {
            "perf events are denied here; in a container, `--cap-add PERFMON` allows them".to_owned()
        }
        _ => format!("this kernel gives no perf events ({error})"),
    }
}

fn why_not(event: &Event, rate: Rate, error: &io::Error) -> String {
    let name = &event.name;
    let highest = procfs::setting("kernel/perf_event_max_sample_rate").unwrap_or(i64::MAX) as u64;
    match rate {
        _ if Event::default().probe().is_err() => format!("cannot sample {name}: {}", why_no_events(error)),
        _ if event.kernel && error.kind() == io::ErrorKind::PermissionDenied => format!(
            "sampling {name} in the kernel needs `sudo sysctl kernel.perf_event_paranoid=1`; without that, {}",
            Event::alternatives()
        ),
        _ if event.probe().is_err() => format!("the event {name} is not available here; {}", Event::alternatives()),
        Rate::Frequency(frequency) if frequency > highest => {
            format!("the kernel allows at most {highest} samples a second; lower -F")
        }
        _ => format!("cannot sample {name}: {}", why_no_events(error)),
    }
}
