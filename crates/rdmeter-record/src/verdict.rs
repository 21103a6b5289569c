//! Whether a difference is real: a trimmed t, with the run as the unit of evidence.
//!
//! The method is Yuen's (Biometrika 61, 1974), which for one sample is Tukey and McLaughlin's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::stats::{mean, trimmed};

/// With fewer runs, their spread is itself too uncertain.
pub const FEWEST_ROUNDS: usize = 5;
const FALSE_ALARMS: f64 = 0.05;
const POWER: f64 = 0.8;
const MOST_ROUNDS: f64 = 1e6;

/// What an interval says of a ratio.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It is above 1, and not wholly within the margin.
    Higher,
    /// It is below 1, and not wholly within the margin.
    Lower,
    /// It is wholly within the margin.
    Same,
    /// It holds 1 and reaches beyond the margin.
    Inconclusive,
}

/// A trimmed mean, and how well it is known.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// The trimmed mean.
    pub value: f64,
    error: f64,
    freedom: f64,
    runs: f64,
}

fn t(probability: f64, freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(probability))
}

/// Bonferroni's correction: each of `family` intervals gets an equal share of the false alarms.
fn critical(freedom: f64, family: usize) -> f64 {
    t(1.0 - FALSE_ALARMS / 2.0 / family.max(1) as f64, freedom)
}

impl Estimate {
    /// Of one value for each round. `None` if they are too few.
    pub fn of(values: &[f64]) -> Option<Self> {
        if values.len() < FEWEST_ROUNDS || values.iter().any(|value| !value.is_finite()) {
            return None;
        }
        let kept = trimmed(values.iter().copied());
        let count = kept.len() as f64;
        // What was trimmed still counts towards the spread, as the nearest value that was kept.
        let pulled_in: Vec<f64> =
            values.iter().map(|value| value.clamp(kept[0], kept[kept.len() - 1])).collect();
        let middle = mean(&pulled_in)?;
        let squares: f64 = pulled_in.iter().map(|value| (value - middle).powi(2)).sum();
        let error = (squares / (count * (count - 1.0))).sqrt();
        Some(Self { value: mean(&kept)?, error, freedom: count - 1.0, runs: values.len() as f64 })
    }

    /// This less an independent estimate, with Welch's degrees of freedom.
    pub fn less(self, other: Self) -> Self {
        let (own, theirs) = (self.error.powi(2), other.error.powi(2));
        let welch =
            (own + theirs).powi(2) / (own.powi(2) / self.freedom + theirs.powi(2) / other.freedom);
        Self {
            value: self.value - other.value,
            error: (own + theirs).sqrt(),
            freedom: welch.max(self.freedom.min(other.freedom)),
            runs: self.runs.min(other.runs),
        }
    }

    /// An interval such that all of `family` hold together 95 times in 100.
    pub fn interval(self, family: usize) -> [f64; 2] {
        let half = critical(self.freedom, family) * self.error;
        [self.value - half, self.value + half]
    }

    /// The standard deviation of one round's value.
    pub fn spread(self) -> f64 {
        self.error * self.runs.sqrt()
    }

    /// The difference that would be seen four times in five.
    pub fn detectable(self, family: usize) -> f64 {
        self.detectable_in(self.runs, family)
    }

    fn detectable_in(self, runs: f64, family: usize) -> f64 {
        // The distribution is all but normal beyond this, and slow to invert.
        let freedom = (self.freedom * runs / self.runs).min(1000.0);
        // A spread that few runs show is more often too small than too large.
        let spread = self.spread() * (1.0 + 1.0 / self.freedom);
        (critical(freedom, family) + t(POWER, freedom)) * spread / runs.sqrt()
    }

    /// For the log of a ratio, with the margin as a share such as 0.05.
    pub fn verdict(self, family: usize, margin: f64) -> Verdict {
        match self.interval(family).map(f64::exp) {
            [low, high] if low >= 1.0 - margin && high <= 1.0 + margin => Verdict::Same,
            [low, _] if low > 1.0 => Verdict::Higher,
            [_, high] if high < 1.0 => Verdict::Lower,
            _ => Verdict::Inconclusive,
        }
    }

    /// For the log of a ratio: about how many rounds would give a verdict, if it is as it seems.
    pub fn rounds_to_settle(self, family: usize, margin: f64) -> Option<u32> {
        let room = self.value.abs().max(margin.ln_1p() - self.value.abs());
        let counts = std::iter::successors(Some(self.runs), |runs| Some((runs * 1.1).ceil()));
        let enough = counts
            .skip(1)
            .take_while(|&runs| runs <= MOST_ROUNDS)
            .find(|&runs| self.detectable_in(runs, family) <= room);
        enough.map(|runs| runs as u32)
    }
}
