//! Chooses which of the values in a pprof sample are its weight and its count.

use super::Error;
use super::schema::HEAP_TYPES;
use emberprof_model::{Mode, Run, Unit};

/// Where a sample's figures stand among its values.
pub struct Columns {
    types: usize,
    all: Pair,
    /// The part that was never freed, in a heap profile.
    live: Option<Pair>,
    /// The size of the file's unit in the profile's.
    pub scale: u64,
}

#[derive(Clone, Copy)]
struct Pair {
    weight: usize,
    count: Option<usize>,
}

/// The whole of a sample, or its freed or live part.
pub struct Amount {
    pub weight: u64,
    pub count: u64,
    pub freed: bool,
}

impl Columns {
    /// Follows `go tool pprof`, except that a heap profile gives both what was allocated and what is live.
    ///
    /// `types` holds names and units. The choice sets the mode, unit and event of `run`.
    pub fn choose(types: &[(String, String)], default: &str, run: &mut Run) -> Result<Self, Error> {
        let find = |wanted: &str| types.iter().position(|(name, _)| name == wanted);
        let [objects, space, live_objects, live_space] = HEAP_TYPES.map(|(name, _)| find(name));
        let weight = space.or(find(default)).or(types.len().checked_sub(1)).ok_or(Error::NotAProfile)?;
        let (name, unit) = &types[weight];
        let scale;
        (run.unit, scale) = match unit.to_lowercase().trim_end_matches('s') {
            "nanosecond" | "n" => (Unit::Nanoseconds, 1),
            "microsecond" | "u" => (Unit::Nanoseconds, 1_000),
            "millisecond" | "m" => (Unit::Nanoseconds, 1_000_000),
            "second" => (Unit::Nanoseconds, 1_000_000_000),
            "byte" => (Unit::Bytes, 1),
            "kilobyte" | "kb" => (Unit::Bytes, 1 << 10),
            "megabyte" | "mb" => (Unit::Bytes, 1 << 20),
            _ => (Unit::Count, 1),
        };
        (run.mode, run.event) = match (name.as_str(), run.unit) {
            ("cpu", Unit::Nanoseconds) => (Mode::Cpu, String::new()),
            ("wall", Unit::Nanoseconds) => (Mode::Wall, String::new()),
            ("traced", Unit::Nanoseconds) => (Mode::Trace, String::new()),
            ("alloc_space", Unit::Bytes) => (Mode::Alloc, String::new()),
            _ => (Mode::Event, name.clone()),
        };
        let count = objects.or(types.iter().position(|(_, unit)| unit == "count"));
        let live = live_space.filter(|_| space.is_some()).map(|weight| Pair { weight, count: live_objects });
        Ok(Self { types: types.len(), all: Pair { weight, count }, live, scale })
    }

    /// The live part and the freed part of a sample, leaving out one that is empty.
    pub fn amounts(&self, values: &[i64]) -> Result<impl Iterator<Item = Amount>, Error> {
        if values.len() != self.types {
            return Err(Error::Invalid("a sample does not have one value for each sample type"));
        }
        let value = |column: usize| u64::try_from(values[column]).map_err(|_| Error::Negative);
        let read = |pair: Pair| -> Result<_, Error> {
            let weight = value(pair.weight)?.checked_mul(self.scale).ok_or(Error::Overflow)?;
            Ok((weight, pair.count.map_or(Ok(u64::from(weight > 0)), value)?))
        };
        let (all, live) = (read(self.all)?, read(self.live.unwrap_or(self.all))?);
        let parts = [
            Amount { weight: live.0, count: live.1, freed: false },
            Amount { weight: all.0.saturating_sub(live.0), count: all.1.saturating_sub(live.1), freed: true },
        ];
        Ok(parts.into_iter().filter(|part| part.weight > 0 || part.count > 0))
    }
}
