//! An event's extra time, split into the wake-up itself and what placement adds to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::compare::{METRICS, estimate, paired};
use crate::{Cell, Settings, Wait};

/// One part of the gap between the medians of `event` and `poll`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WakeUp {
    /// The index of the cell that polls.
    pub poll: usize,
    /// The index of the cell that sleeps.
    pub event: usize,
    /// With none, this is the first placement and `ns` its gap. Otherwise it is the index of the
    /// cell that sleeps there, and `ns` is how much wider the gap is here.
    pub first: Option<usize>,
    /// The trimmed mean over the rounds.
    pub ns: f64,
    /// Its interval. All of a record's hold together 95 times in 100.
    pub ci: [f64; 2],
}

fn polled(sleeper: &Settings) -> Settings {
    let peer_wait =
        if sleeper.peer_wait == sleeper.wait { Some(Wait::Poll) } else { sleeper.peer_wait };
    Settings { wait: Some(Wait::Poll), peer_wait, ..sleeper.clone() }
}

fn unplaced(cell: &Cell) -> Settings {
    Settings { cpu: None, peer_cpu: None, irq: None, peer_irq: None, ..cell.settings.clone() }
}

impl WakeUp {
    /// For every set of cells that has both policies at several placements.
    pub fn all(cells: &[Cell]) -> Vec<Self> {
        let median = METRICS.iter().find(|metric| metric.key == "latency_ns.p50");
        let gap = |(event, cell): (usize, &Cell)| {
            let wanted =
                Some(&cell.settings).filter(|cell| cell.wait == Some(Wait::Event)).map(polled)?;
            let poll = cells.iter().position(|cell| cell.settings == wanted)?;
            let by_round = paired(
                &median?.by_round(&cells[poll])?,
                &median?.by_round(cell)?,
                |poll, event| event - poll,
            );
            Some((poll, event, by_round))
        };
        let gaps: Vec<_> = cells.iter().enumerate().filter_map(gap).collect();
        let mut parts = Vec::new();
        for (poll, event, by_round) in &gaps {
            let own = unplaced(&cells[*event]);
            let alike: Vec<_> =
                gaps.iter().filter(|(_, other, _)| unplaced(&cells[*other]) == own).collect();
            let (_, first, first_by_round) = alike[0];
            if alike.iter().all(|(_, other, _)| cells[*other].settings == cells[*first].settings) {
                continue;
            }
            let first = (first != event).then_some(*first);
            let part = if first.is_some() {
                &paired(first_by_round, by_round, |there, here| here - there)
            } else {
                by_round
            };
            parts.extend(
                estimate(part, |nanos| nanos).map(|estimate| (*poll, *event, first, estimate)),
            );
        }
        let family = parts.len();
        parts
            .into_iter()
            .map(|(poll, event, first, part)| Self {
                poll,
                event,
                first,
                ns: part.value,
                ci: part.interval(family),
            })
            .collect()
    }
}
