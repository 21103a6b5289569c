//! A benchmark's results, as rows of a Markdown table.

use rdmeter_record::units;

use crate::Result;
use crate::rounds::{Contender, Estimate, interleave};

#[derive(Clone, Copy)]
pub enum Unit {
    Nanos,
    PerSecond,
    BytesPerSecond,
    Ratio,
    Percent,
}

/// What the median must be.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Between(f64, f64),
    /// Within the noise: missed only if the whole interval is below.
    NotBelow(f64),
    /// Within the noise: missed only if the whole interval is above.
    NotAbove(f64),
    /// It is only reported.
    None,
}

pub struct Table {
    pub rounds: u32,
    only: String,
    missed: bool,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Nanos => units::time(value),
            Self::PerSecond => format!("{}/s", units::quantity(value)),
            Self::BytesPerSecond => format!("{}bit/s", units::quantity(8.0 * value)),
            Self::Percent => format!("{}%", units::significant(value)),
            Self::Ratio => format!("{}×", units::significant(value)),
        }
    }
}

impl Table {
    pub fn start(rounds: u32, only: &str) -> Self {
        println!("| | Ours | Beside | Result (95% interval) | Target |\n|---|---|---|---|---|");
        Self { rounds, only: only.into(), missed: false }
    }

    pub fn wants(&self, name: &str) -> bool {
        name.contains(&self.only)
    }

    pub fn all_met(&self) -> bool {
        !self.missed
    }

    /// Runs two contenders, and judges the first divided by the second.
    pub fn ratio(
        &mut self,
        name: &str,
        unit: Unit,
        contenders: [Contender<'_, f64>; 2],
        target: Target,
    ) -> Result<()> {
        if self.wants(name) {
            let [ours, theirs] = interleave(self.rounds, contenders)?;
            self.paired(
                name,
                unit,
                [&ours, &theirs],
                (Unit::Ratio, |ours, theirs| ours / theirs),
                target,
            );
        }
        Ok(())
    }

    /// Judges what `combine` makes of each round's pair.
    pub fn paired(
        &mut self,
        name: &str,
        unit: Unit,
        [ours, theirs]: [&[f64]; 2],
        (result_unit, combine): (Unit, fn(f64, f64) -> f64),
        target: Target,
    ) {
        let medians =
            [ours, theirs].map(|values| unit.show(Estimate::of(values.iter().copied()).median));
        let results = ours.iter().zip(theirs).map(|(&ours, &theirs)| combine(ours, theirs));
        self.row(name, medians, Estimate::of(results), result_unit, target);
    }

    pub fn row(
        &mut self,
        name: &str,
        [ours, theirs]: [String; 2],
        result: Estimate,
        unit: Unit,
        target: Target,
    ) {
        let (median, show) = (result.median, |value| unit.show(value));
        let (low, high) = result.interval.unwrap_or((median, median));
        let judged = match target {
            Target::AtLeast(least) => Some((format!("at least {}", show(least)), median >= least)),
            Target::AtMost(most) => Some((format!("at most {}", show(most)), median <= most)),
            Target::Between(least, most) => Some((
                format!("{} to {}", show(least), show(most)),
                (least..=most).contains(&median),
            )),
            Target::NotBelow(least) => Some((format!("not below {}", show(least)), high >= least)),
            Target::NotAbove(most) => Some((format!("not above {}", show(most)), low <= most)),
            Target::None => None,
        };
        self.missed |= judged.as_ref().is_some_and(|(_, met)| !met);
        let verdict = judged
            .map(|(target, met)| format!("{target}: {}", if met { "met" } else { "**missed**" }));
        let interval = result.interval.map(|_| format!(" ({} to {})", show(low), show(high)));
        let (interval, verdict) = (interval.unwrap_or_default(), verdict.unwrap_or_default());
        println!("| {name} | {ours} | {theirs} | {}{interval} | {verdict} |", show(median));
    }
}
