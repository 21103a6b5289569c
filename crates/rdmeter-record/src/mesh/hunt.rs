//! Measuring a mesh: every pair briefly, and then the suspects in full. Others make the runs.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Mesh, Pattern, Step, Summary};
use crate::{Cell, Ends, Figures, Port, Record, Run, Settings, Warning};

/// Each pass measures no more than this many of a rank's pairs again, so a bad host is soon done.
const MOST_PER_RANK: usize = 3;
const PASSES: usize = 3;
/// Pairs in each pass. Each keeps all its runs.
const MOST_SUSPECTS: usize = 200;

/// One run of one pair.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    /// With `auto` replaced by what it became.
    pub settings: Settings,
    /// Its figures, or why it has none.
    pub summary: Summary,
    /// The ports that it used.
    pub ports: Ends<Option<Port>>,
    /// Only if it was asked for in full.
    pub run: Option<Box<Run>>,
}

/// Those who make the runs.
pub trait Crew {
    /// One run of each pair, all at the same time. `None` if the mesh is to stop.
    fn measure(&mut self, step: &Step, settings: &Settings, in_full: bool)
    -> Option<Vec<Measured>>;

    /// Why a rank takes no further part, if it does not.
    fn absence(&self, rank: u32) -> Option<String>;

    /// Told before each step how many are done, and how many are planned so far.
    fn progress(&mut self, _done: u64, _planned: u64) {}
}

impl Record {
    /// Measures `mesh`, with this record's seed and rounds, and keeps it.
    pub fn hunt(&mut self, mut mesh: Mesh, crew: &mut impl Crew) {
        let present = (0..mesh.ranks.len() as u32).filter(|&rank| crew.absence(rank).is_none());
        let steps = mesh.pattern.steps(present.collect(), mesh.sample, self.seed.unwrap_or(0));
        let mut is_whole = mesh.sweep(&steps, crew).is_some();
        mesh.norms =
            (0..mesh.variants.len() as u32).map(|variant| mesh.find_norm(variant)).collect();
        // What other pairs can do and one cannot is a fault of that pair's.
        for pair in mesh.pairs.iter_mut().filter(|pair| mesh.norms[pair.variant as usize].is_some())
        {
            pair.summary.skipped = false;
        }
        mesh.conclude(crew);
        for _ in 0..PASSES {
            is_whole =
                is_whole && mesh.look_again(&steps, self.rounds.unwrap_or(1), crew).is_some();
            mesh.conclude(crew);
        }

        // What is true of the ports and the transports, whichever pair used them.
        let ports = Ends {
            local: mesh
                .ranks
                .iter()
                .filter_map(|rank| rank.port.clone())
                .max_by_key(|port| port.software),
            peer: None,
        };
        let sample = |settings: &Settings| Cell {
            settings: settings.clone(),
            ports: ports.clone(),
            runs: vec![Run::default()],
            ..Cell::default()
        };
        self.cells = mesh.variants.iter().map(sample).collect();
        self.warnings.extend(crate::warnings::about_the_setup(self));
        self.warnings.extend(mesh.disturbances());
        self.warnings.extend((!is_whole).then(|| {
            Warning::new(Mesh::INTERRUPTED, "It was interrupted, so not every pair was measured.")
        }));
        (self.cells, self.mesh) = (Vec::new(), Some(mesh));
    }
}

impl Mesh {
    pub(crate) const INTERRUPTED: &str = "interrupted";

    fn sweep(&mut self, steps: &[Step], crew: &mut impl Crew) -> Option<()> {
        self.pairs.reserve_exact(steps.iter().map(Vec::len).sum::<usize>() * self.variants.len());
        for (done, step) in (0..).zip(steps) {
            crew.progress(done, steps.len() as u64);
            for variant in 0..self.variants.len() as u32 {
                for (&ranks, measured) in
                    step.iter().zip(crew.measure(step, &self.variants[variant as usize], false)?)
                {
                    for (rank, port) in
                        ranks.into_iter().zip([measured.ports.local, measured.ports.peer])
                    {
                        let known = &mut self.ranks[rank as usize].port;
                        *known = known.take().or(port);
                    }
                    self.add(ranks, variant, measured.settings, measured.summary, None);
                }
            }
        }
        Some(())
    }

    fn conclude(&mut self, crew: &impl Crew) {
        (0..).zip(&mut self.ranks).for_each(|(number, rank)| rank.error = crew.absence(number));
        self.outliers = (0..self.variants.len() as u32)
            .flat_map(|variant| self.find_outliers(variant))
            .collect();
    }

    /// The places of the worst suspects that are still open.
    fn choose_suspects(&self) -> Vec<usize> {
        let mut open: Vec<_> = self
            .unexplained()
            .map(|(place, pair)| (self.badness(pair).unwrap_or(f64::MAX), place))
            .collect();
        open.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut taken = HashMap::new();
        let has_room = |&place: &usize| {
            let keys = self.pairs[place].ranks.map(|rank| (self.pairs[place].variant, rank));
            let has_room =
                keys.iter().all(|key| taken.get(key).is_none_or(|&count| count < MOST_PER_RANK));
            keys.into_iter()
                .filter(|_| has_room)
                .for_each(|key| *taken.entry(key).or_insert(0) += 1);
            has_room
        };
        open.into_iter().map(|(_, place)| place).filter(has_room).take(MOST_SUSPECTS).collect()
    }

    fn look_again(&mut self, steps: &[Step], rounds: u32, crew: &mut impl Crew) -> Option<()> {
        let chosen = self.choose_suspects();
        for variant in 0..self.variants.len() as u32 {
            let places: HashMap<[u32; 2], usize> = chosen
                .iter()
                .filter(|&&place| self.pairs[place].variant == variant)
                .map(|&place| (self.pairs[place].ranks, place))
                .collect();
            // In an incast, the other senders to its target are part of what is measured.
            let suspects_of = |step: &Step| -> Step {
                let targets: Vec<u32> = step
                    .iter()
                    .filter(|pair| places.contains_key(*pair))
                    .map(|pair| pair[1])
                    .collect();
                step.iter().filter(|pair| targets.contains(&pair[1])).copied().collect()
            };
            let mut again: Vec<Step> =
                steps.iter().map(suspects_of).filter(|step| !step.is_empty()).collect();
            if self.pattern == Pattern::Pairs {
                again = side_by_side(again.concat());
            }
            for (done, step) in (0..).zip(&again) {
                crew.progress(steps.len() as u64 + done, (steps.len() + again.len()) as u64);
                let cells = repeat(step, &self.variants[variant as usize], rounds, crew)?;
                for (ranks, cell) in step.iter().zip(cells) {
                    // A rank that has left cannot take back what was measured.
                    let Some(&place) = places
                        .get(ranks)
                        .filter(|_| ranks.iter().all(|&rank| crew.absence(rank).is_none()))
                    else {
                        continue;
                    };
                    let [local, peer] = self.names(*ranks).map(String::from);
                    let pair = &mut self.pairs[place];
                    (pair.summary, pair.full) = (
                        Summary::of(&cell),
                        Some(Box::new(Cell {
                            local,
                            peer,
                            variant: Some(variant),
                            measured_again: true,
                            disturbed: cell.is_disturbed().then(|| cell.disturbances()),
                            ..cell
                        })),
                    );
                }
            }
        }
        Some(())
    }
}

/// As few steps as come easily, with no rank twice in one.
fn side_by_side(pairs: Step) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for pair in pairs {
        match steps.iter_mut().find(|step| !step.iter().flatten().any(|rank| pair.contains(rank))) {
            Some(step) => step.push(pair),
            None => steps.push(vec![pair]),
        }
    }
    steps
}

/// A cell for each pair of the step. One that fails is not tried again.
fn repeat(
    step: &Step,
    settings: &Settings,
    rounds: u32,
    crew: &mut impl Crew,
) -> Option<Vec<Cell>> {
    let mut cells = vec![Cell::default(); step.len()];
    for round in 0..rounds {
        let (pairs, open): (Step, Vec<&mut Cell>) =
            step.iter().copied().zip(&mut cells).filter(|(_, cell)| cell.error.is_none()).unzip();
        for (cell, Measured { settings, summary, ports, run }) in
            open.into_iter().zip(crew.measure(&pairs, settings, true)?)
        {
            (cell.settings, cell.ports, cell.error) =
                (settings, ports, summary.error.map(Into::into));
            cell.runs.extend(run.map(|run| Run { round, position: round.into(), ..*run }));
        }
    }
    cells.iter_mut().for_each(|cell| cell.figures = Figures::over(&cell.runs));
    Some(cells)
}
