//! Two cells, figure by figure.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stats::typical;
use crate::{Cell, Estimate, Figures, Settings, Test, Verdict};

/// A figure that gets verdicts.
#[derive(Debug)]
pub struct Metric {
    /// Its field in a record.
    pub key: &'static str,
    /// Its name in a sentence.
    pub name: &'static str,
    /// Whether more of it is worse. All such are times.
    pub is_cost: bool,
    /// Its value in a run.
    pub of: fn(&Figures) -> Option<f64>,
    applies: fn(&Settings) -> bool,
}

/// A few slow samples sway it, so it is compared only where a tool gave no median.
const MEAN: &str = "latency_ns.mean";

/// Every one. The first that applies to a cell is its main figure.
pub static METRICS: [Metric; 7] = [
    Metric {
        key: "bytes_per_s",
        name: "bandwidth",
        is_cost: false,
        of: |run| run.bytes_per_s,
        applies: |cell| cell.test == Test::Bw,
    },
    Metric {
        key: "ops_per_s",
        name: "the request rate",
        is_cost: false,
        of: |run| run.ops_per_s,
        applies: |cell| cell.test == Test::Rpc && cell.rate.is_none(),
    },
    Metric {
        key: "latency_ns.p50",
        name: "the median",
        is_cost: true,
        of: |run| run.latency_ns.as_ref()?.p50,
        applies: |_| true,
    },
    Metric {
        key: MEAN,
        name: "the mean",
        is_cost: true,
        of: |run| run.latency_ns.as_ref()?.mean,
        applies: |_| true,
    },
    Metric {
        key: "latency_ns.p99",
        name: "p99",
        is_cost: true,
        of: |run| run.latency_ns.as_ref()?.p99,
        applies: |_| true,
    },
    Metric {
        key: "cpu.local.ns_per_op",
        name: "local CPU per op",
        is_cost: true,
        of: |run| run.cpu.local.ns_per_op,
        applies: |_| true,
    },
    Metric {
        key: "cpu.peer.ns_per_op",
        name: "peer CPU per op",
        is_cost: true,
        of: |run| run.cpu.peer.ns_per_op,
        applies: |cell| !cell.peer_is_passive(),
    },
];

impl Metric {
    /// The first that a cell has, and that applies to it.
    pub fn main(cell: &Cell) -> Option<&'static Self> {
        METRICS
            .iter()
            .find(|metric| (metric.applies)(&cell.settings) && (metric.of)(&cell.figures).is_some())
    }

    /// Each run's round and value, if it applies and every run has one that has a log.
    pub(crate) fn by_round(&self, cell: &Cell) -> Option<Vec<(u32, f64)>> {
        let value = |figures| (self.of)(figures).filter(|&value| value > 0.0 && value.is_finite());
        let values: Vec<_> = cell
            .runs
            .iter()
            .map(|run| Some((run.round, value(&run.figures)?)))
            .collect::<Option<_>>()?;
        ((self.applies)(&cell.settings) && !values.is_empty()).then_some(values)
    }
}

/// What `combine` makes of the two values of each round that both have. Rounds are in rising order.
pub(crate) fn paired(
    before: &[(u32, f64)],
    after: &[(u32, f64)],
    combine: impl Fn(f64, f64) -> f64,
) -> Vec<(u32, f64)> {
    let pair = |&(round, before): &(u32, f64)| {
        let place = after.binary_search_by_key(&round, |&(round, _)| round).ok()?;
        Some((round, combine(before, after[place].1)))
    };
    before.iter().filter_map(pair).collect()
}

pub(crate) fn estimate(by_round: &[(u32, f64)], of: impl Fn(f64) -> f64) -> Option<Estimate> {
    Estimate::of(&by_round.iter().map(|&(_, value)| of(value)).collect::<Vec<_>>())
}

/// Two cells that are to be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    /// The index of the cell with the first value.
    pub baseline: usize,
    /// The index of the cell with a later one.
    pub candidate: usize,
    /// The setting whose list made the two. With none they are from two records, and unpaired.
    pub setting: Option<&'static str>,
}

/// The difference between two cells in one figure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    /// The index of the cell that is compared with.
    pub baseline: usize,
    /// The index of the other.
    pub candidate: usize,
    /// The setting in which they differ. With none they are from two records, and unpaired.
    pub setting: Option<String>,
    /// The figure's field.
    pub metric: String,
    /// The figure, typical of the baseline's runs.
    pub before: f64,
    /// The figure, typical of the candidate's runs.
    pub after: f64,
    /// After to before. Taken round by round, it can differ from the quotient of the two.
    pub ratio: f64,
    /// The ratio's interval. All of one metric's hold together 95 times in 100.
    pub ci: Option<[f64; 2]>,
    /// What the interval says.
    pub verdict: Verdict,
    /// The change that would have been seen four times in five.
    pub detectable_pct: Option<f64>,
    /// How much the ratio varies from round to round.
    pub spread_pct: Option<f64>,
    /// If it is inconclusive, about how many rounds would settle it.
    pub rounds_needed: Option<u32>,
}

impl Comparison {
    /// Its metric, if this release knows it.
    pub fn metric(&self) -> Option<&'static Metric> {
        METRICS.iter().find(|metric| metric.key == self.metric)
    }

    /// Whether its whole interval is worse than the margin.
    pub fn is_regression(&self, margin: f64) -> bool {
        let is_worse = |([low, high], metric): ([f64; 2], &Metric)| {
            if metric.is_cost { low > 1.0 + margin } else { high < 1.0 - margin }
        };
        self.ci.zip(self.metric()).is_some_and(is_worse)
    }

    /// Every figure of every pair. One from too few runs has no interval.
    pub fn all(cells: &[Cell], pairs: &[Pair], margin: f64) -> Vec<Self> {
        let mut found = Vec::new();
        for (pair, (index, metric)) in pairs
            .iter()
            .flat_map(|pair| METRICS.iter().enumerate().map(move |metric| (pair, metric)))
        {
            let has_median = |cell: usize| {
                cells[cell].runs.iter().all(|run| {
                    run.figures.latency_ns.as_ref().is_some_and(|latency| latency.p50.is_some())
                })
            };
            if metric.key == MEAN && has_median(pair.baseline) && has_median(pair.candidate) {
                continue;
            }
            let Some((before, after)) =
                metric.by_round(&cells[pair.baseline]).zip(metric.by_round(&cells[pair.candidate]))
            else {
                continue;
            };
            let log_ratio = match pair.setting {
                Some(_) => {
                    estimate(&paired(&before, &after, |before, after| after / before), f64::ln)
                }
                None => estimate(&after, f64::ln)
                    .zip(estimate(&before, f64::ln))
                    .map(|(after, before)| after.less(before)),
            };
            let typical = |values: &[(u32, f64)]| typical(values.iter().map(|&(_, value)| value));
            found.extend(
                typical(&before)
                    .zip(typical(&after))
                    .map(|figures| (pair, index, figures, log_ratio)),
            );
        }
        let mut families = METRICS.each_ref().map(|_| 0);
        found.iter().for_each(|&(_, index, _, log_ratio)| {
            families[index] += usize::from(log_ratio.is_some())
        });

        let percent = |log: f64| 100.0 * log.exp_m1();
        let comparison = |(pair, index, (before, after), log_ratio): (
            &Pair,
            usize,
            (f64, f64),
            Option<Estimate>,
        )| {
            let family = families[index];
            let verdict =
                log_ratio.map_or(Verdict::Inconclusive, |log| log.verdict(family, margin));
            Self {
                baseline: pair.baseline,
                candidate: pair.candidate,
                setting: pair.setting.map(Into::into),
                metric: METRICS[index].key.into(),
                before,
                after,
                ratio: log_ratio.map_or(after / before, |log| log.value.exp()),
                ci: log_ratio.map(|log| log.interval(family).map(f64::exp)),
                verdict,
                detectable_pct: log_ratio.map(|log| percent(log.detectable(family))),
                spread_pct: log_ratio.map(|log| percent(log.spread())),
                rounds_needed: log_ratio
                    .filter(|_| verdict == Verdict::Inconclusive)
                    .and_then(|log| log.rounds_to_settle(family, margin)),
            }
        };
        found.into_iter().map(comparison).collect()
    }
}
