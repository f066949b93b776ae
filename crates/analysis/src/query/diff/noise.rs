//! How large a difference between two sets of runs chance would explain.

use distrs::StudentsT;

/// Chance gives a growth beyond the noise of the whole once in 200 comparisons.
pub const WHOLE_CONFIDENCE: f64 = 0.995;
/// A profile has many rows, so each must be surer.
pub const ROW_CONFIDENCE: f64 = 0.999;

/// A change within this many standard deviations of sampling error is noise. With the usual two, chance alone would
/// mark one function in twenty, and a profile has hundreds.
pub const DEVIATIONS: f64 = 3.0;

/// One run's figure, and the variance that sampling gives it.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub variance: f64,
}

/// The mean of some numbers, and the variance of that mean.
#[derive(Clone, Copy)]
struct Mean {
    value: f64,
    variance: f64,
    count: f64,
}

impl Mean {
    fn of(values: impl ExactSizeIterator<Item = f64> + Clone) -> Self {
        let count = values.len() as f64;
        let value = values.clone().sum::<f64>() / count;
        let squares: f64 = values.map(|each| (each - value).powi(2)).sum();
        Self { value, variance: squares / (count - 1.0).max(1.0) / count, count }
    }
}

/// The growth from one mean to the other, and its noise: what sampling explains, or the spread of the runs if that
/// is more. The spread is judged by Student's test of pairs, or else by Welch's.
pub fn difference(before: &[Estimate], after: &[Estimate], paired: bool, confidence: f64) -> (f64, f64) {
    let [old, new] = [before, after].map(|side| Mean::of(side.iter().map(|run| run.value)));
    let sampling = |side: &[Estimate]| side.iter().map(|run| run.variance).sum::<f64>() / (side.len() as f64).powi(2);
    let (variance, freedom) = if paired && before.len() == after.len() {
        let differences = Mean::of(before.iter().zip(after).map(|(old, new)| new.value - old.value));
        (differences.variance, differences.count - 1.0)
    } else if before.len() == 1 || after.len() == 1 {
        // A single run is taken to vary as the others do.
        let count = old.count.max(new.count);
        ((old.variance + new.variance) * (count + 1.0), count - 1.0)
    } else {
        let variance = old.variance + new.variance;
        let part = |side: Mean| side.variance.powi(2) / (side.count - 1.0);
        (variance, variance.powi(2) / (part(old) + part(new)))
    };
    let spread = if variance > 0.0 { StudentsT::ppf(confidence, freedom.max(1.0)) * variance.sqrt() } else { 0.0 };
    (new.value - old.value, spread.max(DEVIATIONS * (sampling(before) + sampling(after)).sqrt()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exact(values: &[f64]) -> Vec<Estimate> {
        values.iter().map(|&value| Estimate { value, variance: 0.0 }).collect()
    }

    #[test]
    fn the_spread_follows_the_published_tables() {
        // Each side's mean has a variance of 0.5, and t is 3.355 with 8 degrees of freedom and 4.604 with 4.
        let before = exact(&[8.0, 9.0, 10.0, 11.0, 12.0]);
        for (after, paired, noise) in [
            (&[18.0, 19.0, 20.0, 21.0, 22.0][..], false, 3.355),
            (&[18.0, 19.0, 20.0, 21.0, 22.0], true, 0.0),
            (&[20.0; 5], true, 4.604 * 0.5f64.sqrt()),
            (&[20.0], false, 4.604 * 3f64.sqrt()),
        ] {
            let found = difference(&before, &exact(after), paired, WHOLE_CONFIDENCE);
            assert!(found.0 == 10.0 && (found.1 - noise).abs() < 0.002, "{found:?} for {noise}");
        }
    }
}
