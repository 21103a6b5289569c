//! Which charts a record has, and their points.

use std::collections::HashMap;

use rdmeter_record::{Cell, Distribution, Figures, METRICS, Metric, Record, Setting, Test};

use super::axis::Quantity;
use super::chart::{Chart, Line, Point};

/// Settings whose defaults follow the size or the rate, and so do not set a sweep's lines apart.
const FOLLOWERS: [&str; 3] = ["inline", "signal_every", "response_size"];
/// The most points in a line over time.
const MOST_POINTS: usize = 200;

pub struct Plots<'a> {
    pub record: &'a Record,
    pub cells: &'a [&'a Cell],
    pub varying: &'a [&'a Setting],
}

fn y_of(metric: &Metric) -> (Quantity, &'static str) {
    match metric.key {
        "bytes_per_s" => (Quantity::Bandwidth, "Gbit/s"),
        "ops_per_s" => (Quantity::Rate, "requests a second"),
        _ => (Quantity::Time, metric.name.trim_start_matches("the ")),
    }
}

/// A cell's figure, with the spread of its runs.
fn point(x: f64, cell: &Cell, of: fn(&Figures) -> Option<f64>) -> Option<Point> {
    let runs = || cell.runs.iter().filter_map(|run| of(&run.figures));
    let band = runs().reduce(f64::min).zip(runs().reduce(f64::max)).filter(|_| runs().count() > 1);
    Some(Point { band: band.map(Into::into), ..Point::at(x, of(&cell.figures)?) })
}

impl Plots<'_> {
    /// `is_placed` is for records whose cells differ in their machines.
    fn label(&self, cell: &Cell, is_placed: bool, wanted: impl Fn(&str) -> bool) -> String {
        let place = is_placed.then(|| {
            if cell.local == cell.peer {
                cell.local.clone()
            } else {
                format!("{} to {}", cell.local, cell.peer)
            }
        });
        place
            .into_iter()
            .chain([cell.label(self.varying, wanted)])
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn line_for_each_cell(&self, points: impl Fn(&Cell) -> Option<Vec<Point>>) -> Vec<Line> {
        let is_placed = self.record.varies_hosts();
        let line = |cell: &&Cell| {
            Some(Line { points: points(cell)?, label: self.label(cell, is_placed, |_| true) })
        };
        self.cells.iter().filter_map(line).collect()
    }

    /// Of a long sweep, only its two ends.
    fn is_telling(&self, key: &str) -> impl Fn(&Cell) -> bool {
        let mut values: Vec<u32> = self.cells.iter().filter_map(|cell| along(key, cell)).collect();
        values.sort_unstable();
        values.dedup();
        move |cell| {
            values.len() <= 3
                || [values.first(), values.last()].contains(&along(key, cell).as_ref())
        }
    }

    fn line_for_each_telling_cell(
        &self,
        points: impl Fn(&Cell) -> Option<Vec<Point>>,
    ) -> Vec<Line> {
        let (by_size, by_rate) = (self.is_telling("size"), self.is_telling("rate"));
        self.line_for_each_cell(|cell| (by_size(cell) && by_rate(cell)).then(|| points(cell))?)
    }

    pub fn distributions(&self) -> Option<Chart> {
        let points = |cell: &Cell| {
            let (all, latency) = (
                Distribution::of(cell.runs.iter().filter_map(|run| run.histogram.as_ref())),
                cell.figures.latency_ns.as_ref()?,
            );
            let tails = (0..12)
                .flat_map(|power| [2, 5, 10].map(|step| step * 10u64.pow(power)))
                .map_while(|one_in| Some((one_in as f64, all.tail(one_in)?)));
            // The first release stored other percentiles, and the chart must agree with the table.
            let is_stored = all.latency().as_ref() == Some(latency);
            let mut points: Vec<(f64, f64)> = tails.filter(|_| is_stored).collect();
            if points.is_empty() {
                let known = [
                    (2.0, latency.p50),
                    (10.0, latency.p90),
                    (100.0, latency.p99),
                    (1000.0, latency.p999),
                ];
                points.extend(known.into_iter().filter_map(|(one_in, time)| Some((one_in, time?))));
            }
            Some(
                [(1.0, latency.min?)]
                    .into_iter()
                    .chain(points)
                    .map(|(x, y)| Point::at(x, y))
                    .collect(),
            )
        };
        Some(Chart {
            title: "How long operations take".into(),
            caption: "Latency by percentile, with each run weighing the same. A curve ends where its cell has too few samples to go further.",
            x: (Quantity::OneIn, "percentile"),
            y: (Quantity::Time, "latency"),
            is_joined: true,
            lines: self.line_for_each_telling_cell(points),
        })
    }

    pub fn latency_against_cpu(&self) -> Option<Chart> {
        let varies = |key| self.varying.iter().any(|setting| setting.key == key);
        let is_server = varies("peer_wait") || self.cells.first()?.settings.test == Test::Rpc;
        let (is_policy, mut lines) = (|key: &str| key.ends_with("wait"), Vec::<Line>::new());
        for cell in self.cells.iter().filter(|_| varies("wait") || varies("peer_wait")) {
            let cpu = if is_server { &cell.figures.cpu.peer } else { &cell.figures.cpu.local };
            let Some(point) = cpu
                .process_pct
                .and_then(|cpu| point(cpu, cell, |figures| figures.latency_ns.as_ref()?.p50))
            else {
                continue;
            };
            let (label, point) = (
                cell.label(self.varying, is_policy),
                Point { detail: cell.label(self.varying, |key| !is_policy(key)), ..point },
            );
            match lines.iter_mut().find(|line| line.label == label) {
                Some(line) => line.points.push(point),
                None => lines.push(Line { label, points: vec![point] }),
            }
        }
        Some(Chart {
            title: "What each way of waiting costs".into(),
            caption: "Lower and further left is better. A bar spans a cell's runs.",
            x: (
                Quantity::Percent,
                if is_server {
                    "the peer's CPU, of one core"
                } else {
                    "this end's CPU, of one core"
                },
            ),
            y: (Quantity::Time, "median"),
            is_joined: false,
            lines,
        })
    }

    /// The cells of each line along the size or the rate. Cells that never ran keep their places,
    /// so that two lines which differ only in a follower are not mixed up.
    fn lines_along(&self, key: &str) -> Vec<Vec<&Cell>> {
        let (mut lines, is_placed) = (Vec::<Vec<&Cell>>::new(), self.record.varies_hosts());
        let (mut places, mut seen) = (HashMap::new(), HashMap::new());
        for cell in self.record.cells.iter().filter(|cell| along(key, cell).is_some()) {
            let kind = format!(
                "{} {}",
                cell.settings.test,
                self.label(cell, is_placed, |other| other != key && !FOLLOWERS.contains(&other))
            );
            let repeat = *seen
                .entry((kind.clone(), along(key, cell)))
                .and_modify(|count| *count += 1)
                .or_insert(0);
            let place = *places.entry((kind, repeat)).or_insert(lines.len());
            lines.resize_with(lines.len().max(place + 1), Vec::new);
            lines[place].extend((!cell.runs.is_empty()).then_some(cell));
        }
        lines.retain(|cells| cells.len() > 1);
        lines.iter_mut().for_each(|cells| cells.sort_by_key(|cell| along(key, cell)));
        lines
    }

    /// `key` is `size` or `rate`.
    pub fn sweeps(&self, key: &'static str) -> Vec<Chart> {
        let (lines, is_placed) = (self.lines_along(key), self.record.varies_hosts());
        let is_wanted = |metric: &Metric, cell: &Cell| {
            Metric::main(cell).is_some_and(|main| main.key == metric.key)
                || cell.settings.test != Test::Bw
                    && ["latency_ns.p50", "latency_ns.p99"].contains(&metric.key)
        };
        let chart = |metric: &'static Metric| {
            let line = |cells: &Vec<&Cell>| {
                let is_steady = |key: &str| {
                    cells.iter().all(|cell| {
                        cell.label(self.varying, |other| other == key)
                            == cells[0].label(self.varying, |other| other == key)
                    })
                };
                let at = |cell: &&Cell| {
                    Some(Point {
                        detail: cell.label(self.varying, |other| {
                            other != key && FOLLOWERS.contains(&other)
                        }),
                        ..point(along(key, cell)?.into(), cell, metric.of)?
                    })
                };
                Line {
                    label: self.label(cells[0], is_placed, is_steady),
                    points: cells.iter().filter_map(at).collect(),
                }
            };
            Chart {
                title: format!(
                    "{}{} by {}",
                    metric.name[..1].to_uppercase(),
                    &metric.name[1..],
                    if key == "size" { "size" } else { "load" }
                ),
                caption: "A band spans a cell's runs, from the lowest to the highest.",
                x: if key == "size" {
                    (Quantity::Bytes, "bytes in a message")
                } else {
                    (Quantity::Rate, "requests a second that were asked for")
                },
                y: y_of(metric),
                is_joined: true,
                lines: lines.iter().filter(|cells| is_wanted(metric, cells[0])).map(line).collect(),
            }
        };
        METRICS.iter().map(chart).collect()
    }

    pub fn run_by_run(&self) -> Option<Chart> {
        let metric = Metric::main(self.cells.first()?)?;
        let points = |cell: &Cell| {
            let runs = cell.runs.iter().step_by(cell.runs.len().div_ceil(MOST_POINTS));
            let points = runs.filter_map(|run| {
                Some(Point::at(run.position as f64 + 1.0, (metric.of)(&run.figures)?))
            });
            (cell.runs.len() > 1).then(|| points.collect())
        };
        Some(Chart {
            title: "Run by run".into(),
            caption: "Lines that move together show a change in the machine.",
            x: (Quantity::Count, "run"),
            y: y_of(metric),
            is_joined: true,
            lines: self.line_for_each_telling_cell(points),
        })
    }

    pub fn within_a_run(&self) -> Option<Chart> {
        let points = |cell: &Cell| {
            let series =
                cell.runs.iter().max_by_key(|run| run.figures.longest_gap_ns)?.series.as_ref()?;
            // The last interval is cut short.
            let (whole, size) =
                (series.operations.split_last()?.1, f64::from(cell.settings.size?.get()));
            let (each, interval) =
                (whole.len().div_ceil(MOST_POINTS).max(1), series.interval_ns as f64);
            let point = |(index, counts): (usize, &[u64])| {
                let mean =
                    counts.iter().map(|&count| count as f64).sum::<f64>() / counts.len() as f64;
                Point::at(
                    (index * each + counts.len()) as f64 * interval,
                    mean * size * 1e9 / interval,
                )
            };
            Some(whole.chunks(each).enumerate().map(point).collect())
        };
        Some(Chart {
            title: "Within a run".into(),
            caption: "What was delivered in the run that had the longest gap.",
            x: (Quantity::Elapsed, "time"),
            y: (Quantity::Bandwidth, "Gbit/s"),
            is_joined: true,
            lines: self.line_for_each_telling_cell(points),
        })
    }
}

fn along(key: &str, cell: &Cell) -> Option<u32> {
    if key == "size" {
        cell.settings.size.map(|size| size.get())
    } else {
        cell.settings.rate.map(|rate| rate.get())
    }
}
