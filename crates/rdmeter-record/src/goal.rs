//! A bound on one figure of a cell, such as `latency_ns.p99<200us`.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde_json::Value;

use crate::values::nearest;
use crate::{Figures, Latency, units};

type Relation = (&'static str, fn(&f64, &f64) -> bool);

/// The longer spellings come first, since the shorter are part of them.
const RELATIONS: [Relation; 6] = [
    ("<=", f64::le),
    (">=", f64::ge),
    ("==", f64::eq),
    ("<", f64::lt),
    (">", f64::gt),
    ("=", f64::eq),
];

/// A bound on one figure, which is named as in the record.
#[derive(Clone, Debug)]
pub struct Goal {
    text: String,
    field: String,
    holds: fn(&f64, &f64) -> bool,
    bound: f64,
}

impl Goal {
    /// The figure, if it was measured.
    fn figure(&self, figures: &Figures) -> Option<f64> {
        let all = serde_json::to_value(figures).ok()?;
        self.field.split('.').try_fold(&all, |value, key| value.get(key))?.as_f64()
    }

    /// A figure that was not measured meets no goal.
    pub fn is_met(&self, figures: &Figures) -> bool {
        self.figure(figures).is_some_and(|figure| (self.holds)(&figure, &self.bound))
    }

    /// The figure for a sentence, if it was measured.
    pub fn show(&self, figures: &Figures) -> Option<String> {
        self.figure(figures).map(if is_time(&self.field) { units::time } else { units::quantity })
    }
}

fn is_time(field: &str) -> bool {
    (field.contains("_ns") || field.contains("ns_per_")) && !field.ends_with(".count")
}

/// Every figure but the counters, whose names are the device's.
fn fields() -> Vec<String> {
    fn leaves(path: String, value: &Value) -> Vec<String> {
        let Some(object) = value.as_object() else { return vec![path] };
        let join =
            |key: &String| if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        object.iter().flat_map(|(key, value)| leaves(join(key), value)).collect()
    }
    let [latency_ns, marked_latency_ns, lag_ns] = [(); 3].map(|()| Some(Latency::default()));
    let figures = Figures { latency_ns, marked_latency_ns, lag_ns, ..Figures::default() };
    let all = leaves(String::new(), &serde_json::to_value(figures).unwrap_or_default());
    all.into_iter().filter(|field| !field.contains("counters")).collect()
}

fn parse_bound(text: &str, field: &str) -> Result<f64, String> {
    if is_time(field) && text.ends_with('s') {
        return units::parse_time(text).map(|time| time.as_nanos() as f64);
    }
    let suffixes = [("k", 1e3), ("K", 1e3), ("M", 1e6), ("G", 1e9), ("", 1.0)];
    let digits = text.strip_suffix('%').filter(|_| field.ends_with("_pct")).unwrap_or(text);
    let scaled = |(suffix, factor): (&str, f64)| {
        Some(digits.strip_suffix(suffix)?.parse::<f64>().ok()? * factor)
    };
    let example = if is_time(field) { "20us" } else { "0, 2.5 or 100k" };
    let bound = suffixes.into_iter().find_map(scaled).filter(|bound| bound.is_finite());
    bound.ok_or_else(|| format!("'{text}' is not a bound for {field}: write {example}"))
}

impl FromStr for Goal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let split = |&(sign, holds): &Relation| Some((text.split_once(sign)?, holds));
        let ((field, bound), holds) = RELATIONS.iter().find_map(split).ok_or_else(|| {
            format!("'{text}' compares nothing: write 'latency_ns.p99<200us', with the quotes")
        })?;
        let (field, fields) = (field.trim(), fields());
        let is_counter =
            ["counters.local.", "counters.peer."].iter().any(|start| field.starts_with(start));
        if !is_counter && !fields.iter().any(|known| known == field) {
            let fields: Vec<&str> = fields.iter().map(String::as_str).collect();
            let nearest = nearest(field, &fields).unwrap_or("latency_ns.p99");
            return Err(format!("a cell has no figure '{field}'; did you mean '{nearest}'?"));
        }
        Ok(Self {
            text: text.into(),
            field: field.into(),
            holds,
            bound: parse_bound(bound.trim(), field)?,
        })
    }
}

impl Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_reads_its_figure_and_null_is_a_miss() {
        let latency_ns = Some(Latency { p50: Some(20_000.0), ..Latency::default() });
        let mut figures =
            Figures { latency_ns, ops_per_s: Some(1.6e6), lost: Some(0), ..Figures::default() };
        figures.cpu.peer.process_pct = Some(12.0);
        for (goal, is_met) in [
            ("latency_ns.p50<20us", false),
            ("latency_ns.p50 <= 20us", true),
            ("latency_ns.p50<20001", true),
            ("latency_ns.p99<1s", false),
            ("ops_per_s>1.5M", true),
            ("lost==0", true),
            ("cpu.peer.process_pct<10%", false),
            ("counters.local.sent_pkts>=0", false),
        ] {
            assert_eq!(goal.parse::<Goal>().unwrap().is_met(&figures), is_met, "{goal}");
        }
    }

    #[test]
    fn a_wrong_goal_says_how_to_write_it() {
        for (goal, remedy) in [
            ("latency_ns.p99", "with the quotes"),
            ("latency.p99<1us", "did you mean 'latency_ns.p99'"),
            ("latency_ns<1us", "did you mean"),
            ("ops_per_s>5us", "100k"),
            ("lost<NaN", "100k"),
        ] {
            assert!(goal.parse::<Goal>().unwrap_err().contains(remedy), "{goal}");
        }
    }
}
