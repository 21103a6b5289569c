//! Lines of points, drawn as SVG.

use maud::{Markup, html};

use super::axis::{Axis, Quantity};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 300.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 34.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 48.0;

/// A circle, a square, two triangles, a diamond and a cross, about the origin: one for each colour.
const SHAPES: [&str; 6] = [
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "m-3-3h6v6h-6z",
    "m0-4.5l4 7.5h-8z",
    "m0 4.5l4-7.5h-8z",
    "m0-4.5l4.5 4.5l-4.5 4.5l-4.5-4.5z",
    "m-1.5-4h3v2.5h2.5v3h-2.5v2.5h-3v-2.5h-2.5v-3h2.5z",
];

#[derive(Clone)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The lowest and the highest run.
    pub band: Option<[f64; 2]>,
    /// What sets it apart from the rest of its line, other than `x`.
    pub detail: String,
}

impl Point {
    pub fn at(x: f64, y: f64) -> Self {
        Self { x, y, band: None, detail: String::new() }
    }
}

#[derive(Clone)]
pub struct Line {
    pub label: String,
    pub points: Vec<Point>,
}

#[derive(Clone)]
pub struct Chart {
    pub title: String,
    pub caption: &'static str,
    /// Each with its name.
    pub x: (Quantity, &'static str),
    pub y: (Quantity, &'static str),
    /// Whether a line's points are joined.
    pub is_joined: bool,
    pub lines: Vec<Line>,
}

impl Chart {
    /// Charts of no more lines than there are colours, with only the points that they can show.
    pub fn parts(mut self) -> Vec<Self> {
        let (mut lines, x, y) = (std::mem::take(&mut self.lines), self.x.0, self.y.0);
        for line in &mut lines {
            line.points.retain(|point| {
                x.can_show(point.x)
                    && y.can_show(point.y)
                    && point.band.iter().flatten().all(|&end| y.can_show(end))
            });
        }
        lines.retain(|line| !line.points.is_empty());
        lines
            .chunks(SHAPES.len())
            .map(|lines| Self { lines: lines.into(), ..self.clone() })
            .collect()
    }

    /// For one of the parts.
    pub fn draw(&self) -> Markup {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let across = Axis::over(self.x.0, points().map(|point| point.x));
        let up = Axis::over(
            self.y.0,
            points().flat_map(|point| point.band.into_iter().flatten().chain([point.y])),
        );
        let (x, y) = (
            |share: f64| tenths(LEFT + share * (RIGHT - LEFT)),
            |share: f64| tenths(BOTTOM - share * (BOTTOM - TOP)),
        );
        let place = |at: f64, value: f64| format!("{} {}", x(across.share(at)), y(up.share(value)));
        let edge = |point: &Point, end: usize| {
            place(point.x, point.band.map_or(point.y, |band| band[end]))
        };
        html! {
            figure {
                figcaption { b { (self.title) } p { (self.caption) } }
                svg.chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(self.title) {
                    @for (share, label) in across.ticks() {
                        path.grid d={ "M" (x(share)) " " (TOP) "V" (BOTTOM) } {}
                        text x=(x(share)) y=(BOTTOM + 22.0) text-anchor="middle" { (label) }
                    }
                    @for (share, label) in up.ticks() {
                        path.grid d={ "M" (LEFT) " " (y(share)) "H" (RIGHT) } {}
                        text x=(LEFT - 8.0) y=(y(share) + 4.0) text-anchor="end" { (label) }
                    }
                    text x=(x(0.5)) y=(HEIGHT - 6.0) text-anchor="middle" { (self.x.1) }
                    text transform={ "translate(13 " (y(0.5)) ") rotate(-90)" } text-anchor="middle" { (self.y.1) }
                    @for (index, Line { points, .. }) in self.lines.iter().enumerate() {
                        g class={ "s" (index) } {
                            @if self.is_joined {
                                @let outline = points.iter().map(|point| edge(point, 0)).chain(points.iter().rev().map(|point| edge(point, 1)));
                                @if points.iter().any(|point| point.band.is_some()) { path.band d={ "M" (outline.collect::<Vec<_>>().join("L")) "z" } {} }
                                path.line d={ "M" (points.iter().map(|point| place(point.x, point.y)).collect::<Vec<_>>().join("L")) } {}
                            } @else {
                                @for point in points { path.line d={ "M" (edge(point, 0)) "L" (edge(point, 1)) } {} }
                            }
                        }
                    }
                    @for (index, line) in self.lines.iter().enumerate() {
                        g class={ "s" (index) } {
                            @for point in &line.points {
                                path.mark d={ "M" (place(point.x, point.y)) (SHAPES[index]) } { title { (self.tip(line, point)) } }
                            }
                        }
                    }
                }
                .legend {
                    @for (index, line) in self.lines.iter().enumerate().filter(|(_, line)| !line.label.is_empty()) {
                        span { svg class={ "s" (index) } width="12" height="12" viewBox="-5 -5 10 10" { path fill="currentcolor" d={ "M0 0" (SHAPES[index]) } {} } (line.label) }
                    }
                }
            }
        }
    }

    fn tip(&self, line: &Line, point: &Point) -> String {
        let show = |value| self.y.0.exactly(value);
        let band = point
            .band
            .map(|[low, high]| format!("runs from {} to {}", show(low), show(high)))
            .unwrap_or_default();
        let parts = [
            line.label.clone(),
            point.detail.clone(),
            format!("{}: {}", self.x.0.exactly(point.x), show(point.y)),
            band,
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
    }
}

pub fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}
