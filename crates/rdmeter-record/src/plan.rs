//! From lists of values to cells, and from cells to the order of their runs.

use std::time::Duration;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::grid::Grid;
use crate::{Impossible, Job, Lists, Pair, SETTINGS, Setting, Settings, Test, Warning};

/// The most cells that lists may multiply to.
pub(crate) const MAX_CELLS: usize = 10_000;
/// Starting two workers and connecting them, roughly.
const SET_UP_S: f64 = 0.02;

/// When a stretch of a run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Limit {
    /// After this many nanoseconds.
    #[serde(rename = "time_ns")]
    Time(u64),
    /// After this many operations.
    #[serde(rename = "count")]
    Count(u64),
}

impl Limit {
    /// Half as long.
    pub fn half(self) -> Self {
        match self {
            Self::Time(nanos) => Self::Time(nanos / 2),
            Self::Count(count) => Self::Count(count / 2),
        }
    }
}

/// The two stretches of every run. Both ends follow it, each on the operations that it sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Schedule {
    /// Run first, and left out of the figures.
    pub warmup: Limit,
    /// Measured.
    pub timed: Limit,
}

impl Schedule {
    /// Puts a warm-up of a tenth before `timed`, within bounds.
    pub fn new(test: Test, timed: Limit) -> Self {
        // At a thousand requests a second, an adaptive waiter needs that long to learn.
        let least = if test == Test::Rpc { 300_000_000 } else { 0 };
        let warmup = match timed {
            Limit::Time(nanos) => Limit::Time((nanos / 10).clamp(least.min(nanos), 1_000_000_000)),
            Limit::Count(count) => Limit::Count((count / 10).clamp(10, 100_000)),
        };
        Self { warmup, timed }
    }
}

/// Why lists make no plan.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PlanError {
    /// They multiply too far.
    #[error(
        "the lists multiply to more than {MAX_CELLS} cells: shorten some, or split the experiment"
    )]
    TooManyCells,
    /// Not one of their cells can exist. This is the first one's reason.
    #[error(transparent)]
    Impossible(#[from] Impossible),
}

/// An experiment: cells times rounds.
#[derive(Clone, Debug)]
pub struct Plan {
    /// One value of every setting, for each cell.
    pub cells: Vec<Settings>,
    /// The cells to compare.
    pub pairs: Vec<Pair>,
    /// The sets of cells that differ only in size.
    pub sweeps: Vec<Vec<usize>>,
    /// A change within this share is called the same.
    pub margin: f64,
    /// How often each cell runs.
    pub rounds: u32,
    /// The length of a run.
    pub schedule: Schedule,
    /// How long a run may go without progress.
    pub timeout: Duration,
    /// Decides the order of runs, and random arrivals.
    pub seed: u64,
}

impl Plan {
    /// The most rounds that an experiment may have.
    pub const MOST_ROUNDS: u32 = 1_000_000;

    /// Multiplies the lists into cells, and fills in the defaults.
    pub fn new(test: Test, lists: &Lists, verify: bool, seed: u64) -> Result<Self, PlanError> {
        let grid = Grid::new(test, lists.clone(), verify)?;
        let (pairs, sweeps, cells) = (grid.pairs(), grid.sweeps(), grid.cells);
        if !cells.iter().any(|cell| Job::new(cell).is_ok()) {
            Job::new(&cells[0])?;
        }
        // lat's three default cells then take about seven seconds in all.
        let time_ms = if test == Test::Lat { 150 } else { 500 };
        let schedule = Schedule::new(test, Limit::Time(time_ms * 1_000_000));
        let timeout = Duration::from_secs(10);
        Ok(Self { cells, pairs, sweeps, margin: 0.05, rounds: 10, schedule, timeout, seed })
    }

    /// About how long it takes, unless that depends on how fast operations turn out to be.
    pub fn duration(&self) -> Option<Duration> {
        let seconds = |cell: &Settings, limit| match limit {
            Limit::Time(nanos) => Some(nanos as f64 / 1e9),
            Limit::Count(0) => Some(0.0),
            Limit::Count(count) => Some(count as f64 / f64::from(cell.rate?.get())),
        };
        let run = |cell| {
            Some(
                SET_UP_S
                    + seconds(cell, self.schedule.warmup)?
                    + seconds(cell, self.schedule.timed)?,
            )
        };
        let round: Option<f64> =
            self.cells.iter().filter(|cell| Job::new(cell).is_ok()).map(run).sum();
        Duration::try_from_secs_f64((round? * f64::from(self.rounds)).ceil()).ok()
    }

    /// A warning for each setting that was given and that no cell has as given.
    pub fn unused(&self, lists: &Lists) -> Vec<Warning> {
        let is_unused = |setting: &&Setting| {
            let mut asked = Settings::default();
            setting.choose(lists, 0, &mut asked);
            let asked = setting.show(&asked);
            asked.is_some() && self.cells.iter().all(|cell| setting.show(cell) != asked)
        };
        let warn = |setting: &Setting| {
            Warning::new(
                "unused-setting",
                format!("--{} does not apply to these cells, so it had no effect.", setting.flag()),
            )
        };
        SETTINGS.iter().filter(is_unused).map(warn).collect()
    }

    /// The round and the cell of every run: each round has every cell once, in a seeded order.
    pub fn order(&self) -> impl Iterator<Item = (u32, usize)> {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        (0..self.rounds).flat_map(move |round| {
            let mut cells: Vec<usize> = (0..self.cells.len()).collect();
            cells.shuffle(&mut random);
            cells.into_iter().map(move |cell| (round, cell))
        })
    }
}
