//! Parses the values of flags: times, percentages, sizes and patterns.

use std::ops::RangeInclusive;
use std::time::Duration;

use regex::Regex;

use emberprof_analysis::query::select::{LabelTest, TimeRange, Who};

const MAX_BYTES: u64 = 1 << 40;

/// A length of time with its unit, or a bare number of `bare_unit`.
fn time(text: &str, bare_unit: &str) -> Option<Duration> {
    let text = text.trim().to_lowercase();
    // Neither `.5` nor `1e-3` is a number to humantime, and nor is one with more decimals than nanoseconds have.
    let plain = text.parse::<f64>().ok().filter(|_| bare_unit == "s");
    humantime::parse_duration(&text)
        .or_else(|_| humantime::parse_duration(&format!("{text}{bare_unit}")))
        .ok()
        .or_else(|| Duration::try_from_secs_f64(plain?).ok())
}

fn in_nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// A length of time above zero, in which a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    time(text, "s").filter(|time| !time.is_zero()).ok_or("give a time above zero, such as 10, 0.5, 200ms or 2min")
}

/// A length of time in nanoseconds, in which a bare number is nanoseconds, as it is to uftrace.
pub fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    time(text, "ns").map(in_nanoseconds).ok_or("write a time with its unit, such as 500ns, 5us or 1.5ms")
}

/// A moment in nanoseconds, in which a bare number is seconds.
pub fn moment(text: &str) -> Result<u64, String> {
    time(text, "s")
        .map(in_nanoseconds)
        .ok_or_else(|| format!("`{text}` is no time; write one such as 2, 1.5s or 200ms"))
}

/// `START..END`, either of which may be left out.
pub fn time_range(text: &str) -> Result<TimeRange, String> {
    let (start, end) = text.split_once("..").ok_or("write a range as START..END, such as 1.5s..2s")?;
    let moment_or = |text: &str, open| if text.trim().is_empty() { Ok(open) } else { moment(text) };
    let range = TimeRange { start: moment_or(start, 0)?, end: moment_or(end, u64::MAX)? };
    if range.start > range.end { Err("it ends before it starts".to_owned()) } else { Ok(range) }
}

fn percentage_within(text: &str, range: RangeInclusive<f64>) -> Option<f64> {
    text.trim().trim_end_matches('%').trim_end().parse().ok().filter(|percent| range.contains(percent))
}

/// A percentage of a whole, with or without its sign.
pub fn share(text: &str) -> Result<f64, &'static str> {
    percentage_within(text, 0.0..=100.0).ok_or("write a percentage from 0 to 100, such as 2.5")
}

/// A percentage that may be above 100.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    percentage_within(text, 0.0..=f64::MAX).ok_or("write a percentage such as 2.5")
}

/// A percentage above nothing, as a fraction of 1.
pub fn budget(text: &str) -> Result<f64, &'static str> {
    percentage_within(text, 0.01..=100.0).map(|percent| percent / 100.0).ok_or("give a percentage from 0.01 to 100")
}

/// A number with a unit such as `K`, `kB` or `KiB`, each of which is a power of 1,024.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let prefix = unit.trim_end_matches("ib").trim_end_matches('b');
    let power = ["", "k", "m", "g"].iter().position(|&known| known == prefix);
    let bytes =
        number.trim().parse().ok().zip(power).map(|(number, power): (f64, _)| number * 1024f64.powi(power as i32));
    let bytes = bytes.filter(|bytes| (1.0..=MAX_BYTES as f64).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or("give a number of bytes from 1 to 1024G, such as 4096, 64K or 1.5M")
}

/// A regular expression. A name with brackets that was copied from a report, such as `f(int)`, matches itself too.
pub fn name_pattern(text: &str) -> Result<Regex, regex::Error> {
    let pattern = Regex::new(text)?;
    if !text.contains(['(', '[']) {
        return Ok(pattern);
    }
    Regex::new(&format!("(?:{text})|{}", regex::escape(text)))
}

/// The id of a process or a thread, or a pattern for its name.
pub fn who(text: &str) -> Result<Who, regex::Error> {
    text.trim().parse().map(Who::Id).or_else(|_| name_pattern(text).map(Who::Name))
}

/// `KEY=VALUE`, `KEY=` or `KEY`.
pub fn label_test(text: &str) -> Result<LabelTest, &'static str> {
    let (key, value) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(value.trim().to_owned())));
    let key = key.trim().to_owned();
    if key.is_empty() { Err("write it as KEY=VALUE, such as state=queued") } else { Ok(LabelTest { key, value }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_differ_only_in_what_a_bare_number_means() {
        for (text, nanos) in [("1.5ms", 1_500_000), (" 2 MIN", 120_000_000_000), ("5us", 5_000), ("0", 0)] {
            assert_eq!((nanoseconds(text), moment(text)), (Ok(nanos), Ok(nanos)), "{text}");
        }
        assert_eq!((nanoseconds("250"), moment("250")), (Ok(250), Ok(250_000_000_000)));
        assert_eq!((moment(".5"), moment("12345.000000001")), (Ok(500_000_000), Ok(12_345_000_000_001)));
        assert_eq!(duration("1e-3"), Ok(Duration::from_millis(1)));
        for bad in ["", "-1", "0", "nan", "inf", "5 parsecs"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_and_percentages_take_their_usual_spellings() {
        assert_eq!(["4096", "64K", "1.5 MiB"].map(bytes), [Ok(4096), Ok(64 << 10), Ok(3 << 19)]);
        assert_eq!((share("2.5 %"), percentage("150"), budget("50%")), (Ok(2.5), Ok(150.0), Ok(0.5)));
        assert!(bytes("0").is_err() && share("101").is_err() && percentage("inf").is_err());
    }

    #[test]
    fn a_copied_name_is_a_pattern_for_itself() {
        let matches = |pattern, name| name_pattern(pattern).unwrap().is_match(name);
        assert!(matches("ns::f(char const*)", "ns::f(char const*)") && matches("^(read|write)$", "write"));
        assert!(matches("[mn]ain", "main") && !matches("ns::f(int)", "ns::f(long)"));
    }
}
