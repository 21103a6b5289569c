//! From lists of values to cells, and from cells to the order of their runs.

use std::time::Duration;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::{Impossible, Job, Lists, SETTINGS, Setting, Settings, Test, Warning, resolve};

/// The most cells that lists may multiply to.
const MAX_CELLS: usize = 10_000;

/// When a stretch of a run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Multiplies the lists into cells, and fills in the defaults.
    pub fn new(test: Test, lists: &Lists, verify: bool, seed: u64) -> Result<Self, PlanError> {
        let cells = multiply(test, lists.clone(), verify)?;
        if !cells.iter().any(|cell| Job::new(cell).is_ok()) {
            Job::new(&cells[0])?;
        }
        // lat's three default cells then take about seven seconds in all.
        let time_ms = if test == Test::Lat { 150 } else { 500 };
        let schedule = Schedule::new(test, Limit::Time(time_ms * 1_000_000));
        Ok(Self { cells, rounds: 10, schedule, timeout: Duration::from_secs(10), seed })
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

fn multiply(test: Test, mut lists: Lists, verify: bool) -> Result<Vec<Settings>, PlanError> {
    resolve::default_lists(test, &mut lists);
    let lengths: Vec<usize> =
        SETTINGS.iter().map(|setting| setting.listed(&lists).max(1)).collect();
    let total = lengths.iter().fold(1usize, |total, &length| total.saturating_mul(length));
    if total > MAX_CELLS {
        return Err(PlanError::TooManyCells);
    }
    let cell_at = |indices: &[usize]| {
        let mut cell = Settings { test, verify, ..Settings::default() };
        for (setting, &index) in SETTINGS.iter().zip(indices) {
            setting.choose(&lists, index, &mut cell);
        }
        cell
    };
    let mut cells = Vec::new();
    for mut number in 0..total {
        let mut indices = vec![0; lengths.len()];
        for (index, length) in indices.iter_mut().zip(&lengths).rev() {
            (*index, number) = (number % length, number / length);
        }
        let asked = cell_at(&indices);
        let mut cell = asked.clone();
        resolve::complete(&mut cell, &lists);
        // A list whose value this cell ignores adds no cells: only its first value makes one.
        let is_repeat = SETTINGS.iter().zip(&indices).any(|(setting, &index)| {
            let ignored = setting.show(&cell) != setting.show(&asked);
            let atomic_size = setting.key == "size" && cell.op.is_some_and(|op| op.is_atomic());
            index > 0 && (ignored || atomic_size)
        });
        if !is_repeat {
            cells.push(cell);
        }
    }
    Ok(cells)
}
