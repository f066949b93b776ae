//! Histograms of durations, with sixteen buckets to each doubling. A bucket's middle is within 3.2% of all that it holds.

const BITS: u32 = 4;

/// A range of durations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket(u16);

impl Bucket {
    #[inline(always)]
    pub fn of(duration: u64) -> Self {
        let shift = (duration | 1 << BITS).ilog2() - BITS;
        Self(((shift << BITS) + (duration >> shift) as u32) as u16)
    }

    /// The bucket with this [`number`](Self::number), if there is one.
    pub fn numbered(number: u64) -> Option<Self> {
        (number <= Self::of(u64::MAX).number()).then_some(Self(number as u16))
    }

    pub fn number(self) -> u64 {
        self.0.into()
    }

    pub fn middle(self) -> u64 {
        let shift = (self.number() >> BITS).saturating_sub(1);
        ((self.number() - (shift << BITS)) << shift) + (1 << shift) / 2
    }
}

/// How many durations fell in each bucket. It holds those from the least to the greatest, so never more than 976.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    first: usize,
    counts: Vec<u64>,
}

impl Histogram {
    #[inline(always)]
    pub fn add(&mut self, bucket: Bucket, count: u64) {
        match self.counts.get_mut(usize::from(bucket.0).wrapping_sub(self.first)) {
            Some(sum) => *sum = sum.wrapping_add(count),
            None => self.widen(bucket.0.into(), count),
        }
    }

    #[cold]
    fn widen(&mut self, index: usize, count: u64) {
        if self.counts.is_empty() {
            self.first = index;
        }
        self.counts.splice(..0, std::iter::repeat_n(0, self.first.saturating_sub(index)));
        self.first = self.first.min(index);
        self.counts.resize(self.counts.len().max(index - self.first + 1), 0);
        self.counts[index - self.first] = count;
    }

    /// The buckets that hold anything, by rising duration.
    pub fn buckets(&self) -> impl Iterator<Item = (Bucket, u64)> {
        let numbered = (self.first..).zip(&self.counts);
        numbered.filter(|(_, count)| **count > 0).map(|(index, &count)| (Bucket(index as u16), count))
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// The first bucket up to which at least this percentage of the durations lie.
    pub fn percentile(&self, percent: u8) -> Option<Bucket> {
        let mut left = (u128::from(self.count()) * u128::from(percent)).div_ceil(100);
        let (bucket, _) = self.buckets().find(|&(_, count)| {
            left = left.saturating_sub(count.into());
            left == 0
        })?;
        Some(bucket)
    }
}

#[cfg(test)]
#[test]
fn percentiles_are_close_to_those_of_the_sorted_durations() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut durations: Vec<_> = (0..random.usize(1..400)).map(|_| random.u64(..) >> random.u32(..64)).collect();
        let mut histogram = Histogram::default();
        durations.iter().for_each(|&duration| histogram.add(Bucket::of(duration), 1));
        durations.sort_unstable();
        for percent in [1, 50, 99, 100] {
            let exact = durations[(durations.len() * usize::from(percent)).div_ceil(100) - 1];
            assert!(histogram.percentile(percent).unwrap().middle().abs_diff(exact) <= exact / 32, "{exact}");
        }
        assert!(histogram.counts.len() <= 976);
    }
}
