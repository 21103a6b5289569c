//! Lists multiplied into cells, and which of those cells belong together.

use std::collections::{BTreeMap, HashMap};

use crate::plan::MAX_CELLS;
use crate::{Lists, Pair, PlanError, SETTINGS, Settings, Test, resolve};

/// These make a curve. Their values are not compared, unless one is repeated as a control.
const AXES: [&str; 2] = ["size", "rate"];

/// An index into each setting's list.
type Place = Vec<usize>;

pub struct Grid {
    pub cells: Vec<Settings>,
    places: Vec<Place>,
    /// The cell for every place. One that ignores a list serves for all of that list's values.
    cell_at: HashMap<Place, usize>,
}

impl Grid {
    pub fn new(test: Test, mut lists: Lists, verify: bool) -> Result<Self, PlanError> {
        resolve::default_lists(test, &mut lists);
        let lengths: Vec<usize> =
            SETTINGS.iter().map(|setting| setting.listed(&lists).max(1)).collect();
        let total = lengths.iter().fold(1usize, |total, &length| total.saturating_mul(length));
        if total > MAX_CELLS {
            return Err(PlanError::TooManyCells);
        }
        let mut grid = Self { cells: Vec::new(), places: Vec::new(), cell_at: HashMap::new() };
        for mut number in 0..total {
            let mut place = vec![0; lengths.len()];
            for (index, length) in place.iter_mut().zip(&lengths).rev() {
                (*index, number) = (number % length, number / length);
            }
            let mut asked = Settings { test, verify, ..Settings::default() };
            SETTINGS
                .iter()
                .zip(&place)
                .for_each(|(setting, &index)| setting.choose(&lists, index, &mut asked));
            let mut cell = asked.clone();
            resolve::complete(&mut cell, &lists);
            let heeded = SETTINGS.iter().zip(&place).map(|(setting, &index)| {
                let is_atomic_size =
                    setting.key == "size" && cell.op.is_some_and(|op| op.is_atomic());
                if index == 0 || is_atomic_size || setting.show(&cell) != setting.show(&asked) {
                    0
                } else {
                    index
                }
            });
            let earlier = grid.cell_at.get(&heeded.collect::<Place>()).copied();
            grid.cell_at.insert(place.clone(), earlier.unwrap_or(grid.cells.len()));
            if earlier.is_none() {
                grid.cells.push(cell);
                grid.places.push(place);
            }
        }
        Ok(grid)
    }

    /// The cell that has the first value of one setting, and all else as at `place`.
    fn first_of(&self, setting: usize, place: &Place) -> usize {
        let mut first = place.clone();
        first[setting] = 0;
        self.cell_at[&first]
    }

    /// Each later value of a list beside its first, setting by setting.
    pub fn pairs(&self) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for (number, setting) in SETTINGS.iter().enumerate() {
            for (candidate, place) in
                self.places.iter().enumerate().filter(|(_, place)| place[number] > 0)
            {
                let baseline = self.first_of(number, place);
                let [before, after] = [baseline, candidate].map(|cell| &self.cells[cell]);
                let is_axis =
                    AXES.contains(&setting.key) && setting.show(before) != setting.show(after);
                // An atomic has a size of its own.
                if !is_axis && before.size == after.size {
                    pairs.push(Pair { baseline, candidate, setting: Some(setting.key) });
                }
            }
        }
        pairs
    }

    pub fn sweeps(&self) -> Vec<Vec<usize>> {
        let size = SETTINGS.iter().position(|setting| setting.key == "size").unwrap_or_default();
        let mut sweeps = BTreeMap::<usize, Vec<usize>>::new();
        for (cell, place) in self.places.iter().enumerate() {
            sweeps.entry(self.first_of(size, place)).or_default().push(cell);
        }
        sweeps.into_values().collect()
    }
}
