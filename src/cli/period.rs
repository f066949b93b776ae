//! The value of `--time`, which is a stretch of a run or of the clock, and the files of a folder that lie in it.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use emberprof_analysis::import;
use emberprof_analysis::query::select::TimeRange;
use emberprof_model::{Profile, Run};
use emberprof_pipeline::folder::{Interval, is_being_written};
use jiff::{Timestamp, Zoned, civil};

use super::{values, warn};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// Counted from a run's start.
    Run(TimeRange),
    /// In nanoseconds since the Unix epoch.
    Clock(TimeRange),
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_clock = |end: &str| end.contains([':', '-']);
        if text.split("..").any(is_clock) {
            Self::of_clock(text, &Zoned::now())
        } else {
            values::time_range(text).map(Self::Run)
        }
    }
}

impl Period {
    fn of_clock(text: &str, now: &Zoned) -> Result<Self, String> {
        let (start, end) =
            text.split_once("..").ok_or("write a range as START..END, such as 02:00..02:10 or -15min..")?;
        let start = clock_time(start.trim(), now, None)?;
        let end = clock_time(end.trim(), now, start.as_ref())?;
        let since_epoch = |time: Zoned| time.timestamp().as_nanosecond().clamp(0, u64::MAX.into()) as u64;
        let range = TimeRange { start: start.map_or(0, since_epoch), end: end.map_or(u64::MAX, since_epoch) };
        if range.start > range.end { Err("it ends before it starts".to_owned()) } else { Ok(Self::Clock(range)) }
    }

    /// The same stretch in the times of one run.
    pub fn in_run(self, run: &Run) -> TimeRange {
        let started = run.started.unwrap_or(0);
        match self {
            Self::Run(range) => range,
            Self::Clock(range) if range.end < started => TimeRange { start: u64::MAX, end: u64::MAX },
            Self::Clock(range) => TimeRange { start: range.start.saturating_sub(started), end: range.end - started },
        }
    }
}

/// A time of day is the first such time `after` another, or else the last that has passed.
fn clock_time(text: &str, now: &Zoned, after: Option<&Zoned>) -> Result<Option<Zoned>, String> {
    let zone = now.time_zone().clone();
    let of_day = || {
        let padded = if text.find(':') == Some(1) { format!("0{text}") } else { text.to_owned() };
        let base = after.unwrap_or(now);
        let time = base.with().time(padded.parse::<civil::Time>().ok().filter(|_| text.contains(':'))?).build().ok()?;
        match after {
            Some(after) if time < *after => time.tomorrow().ok(),
            None if time > *now => time.yesterday().ok(),
            _ => Some(time),
        }
    };
    let time = match text.strip_prefix('-') {
        _ if text.is_empty() => return Ok(None),
        Some(ago) => values::moment(ago).ok().and_then(|ago| now.checked_sub(Duration::from_nanos(ago)).ok()),
        None => (text.parse::<Timestamp>().ok().map(|time| time.to_zoned(zone.clone())))
            .or_else(|| text.parse::<civil::DateTime>().ok()?.to_zoned(zone).ok())
            .or_else(of_day),
    };
    time.map(Some)
        .ok_or_else(|| format!("`{text}` is no clock time; write one such as 02:10, 2026-01-31 02:10 or -15min"))
}

/// A file to read.
pub struct Source {
    pub path: PathBuf,
    /// It is one of an agent's, which may be removed or left unreadable at any time without harm to the others.
    is_interval: bool,
    /// An agent is still writing it, so that its being cut short needs no word.
    is_growing: bool,
}

impl Source {
    /// Nothing for an interval that cannot be read.
    pub fn open(&self, options: &import::Options, period: Option<Period>) -> anyhow::Result<Option<Profile>> {
        let mut profile = match import::open(&self.path, options) {
            Err(error) if self.is_interval => {
                if !self.is_growing && self.path.exists() {
                    warn(format_args!("{:#}; that interval is left out", anyhow::Error::from(error)));
                }
                return Ok(None);
            }
            opened => opened?,
        };
        profile.warnings.retain(|_| !self.is_growing);
        anyhow::ensure!(
            profile.run.started.is_some() || !matches!(period, Some(Period::Clock(_))),
            "{} does not say when it was recorded; give --time as in 1.5s..2s",
            self.path.display()
        );
        Ok(Some(profile))
    }
}

/// The files that paths stand for. For an agent's folder those are the intervals that may lie in `period`.
pub fn sources(paths: &[impl AsRef<Path>], period: Option<Period>) -> anyhow::Result<Vec<Source>> {
    let each: anyhow::Result<Vec<_>> = paths.iter().map(|path| sources_at(path.as_ref(), period)).collect();
    Ok(each?.into_iter().flatten().collect())
}

fn sources_at(path: &Path, period: Option<Period>) -> anyhow::Result<Vec<Source>> {
    let intervals = Interval::list(path);
    let Some(last) = intervals.last().map(|last| last.number) else {
        return Ok(vec![Source { path: path.to_owned(), is_interval: false, is_growing: false }]);
    };
    let range = match period {
        None => TimeRange::default(),
        Some(Period::Clock(range)) => range,
        Some(Period::Run(_)) => {
            anyhow::bail!(
                "{} holds many intervals; give --time by the clock, as in 02:00..02:10 or -15min..",
                path.display()
            )
        }
    };
    let since_epoch =
        |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |it| it.as_nanos() as u64);
    let overlaps = |interval: &&Interval| {
        // A file is written to until its interval ends, and copying it makes that time only later.
        let end = interval.path.metadata().and_then(|found| found.modified()).map_or(u64::MAX, since_epoch);
        since_epoch(interval.start) < range.end && end.saturating_add(1_000_000_000) > range.start
    };
    let is_live = is_being_written(path);
    let source =
        |it: &Interval| Source { path: it.path.clone(), is_interval: true, is_growing: is_live && it.number == last };
    let sources: Vec<_> = intervals.iter().filter(overlaps).map(source).collect();
    let [first, last] =
        [&intervals[0], &intervals[intervals.len() - 1]].map(|it| humantime::format_rfc3339_seconds(it.start));
    anyhow::ensure!(
        !sources.is_empty(),
        "{} has nothing in that time; its intervals start from {first} to {last}",
        path.display()
    );
    Ok(sources)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clock_times_are_the_latest_that_have_passed() {
        let now = "2026-03-10T01:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned(jiff::tz::TimeZone::fixed(jiff::tz::offset(2)));
        let at = |text: &str| text.parse::<Timestamp>().map_or(u64::MAX, |time| time.as_nanosecond() as u64);
        for (text, start, end) in [
            ("02:00..02:10", "2026-03-10T00:00:00Z", "2026-03-10T00:10:00Z"),
            ("23:50 .. 0:10:30", "2026-03-09T21:50:00Z", "2026-03-09T22:10:30Z"),
            ("-15min..", "2026-03-10T00:45:00Z", "open"),
            ("2026-03-01 12:00..12:05", "2026-03-01T10:00:00Z", "2026-03-01T10:05:00Z"),
            ("2026-03-01T12:00:00Z..-1h", "2026-03-01T12:00:00Z", "2026-03-10T00:00:00Z"),
        ] {
            assert_eq!(
                Period::of_clock(text, &now),
                Ok(Period::Clock(TimeRange { start: at(start), end: at(end) })),
                "{text}"
            );
        }
        assert!(["-1h..-2h", "25:00..", "02:00", "12..13:00"].iter().all(|text| Period::of_clock(text, &now).is_err()));
    }
}
