//! Goals as a record keeps them: which were met, which were missed, and which could not be judged.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mesh::Mesh;
use crate::{Cell, Goal, Health, Job, Record, Slo, units};

/// How one goal or check came out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Check {
    /// A fixed name: `expect`, `slo`, `regression`, or `not-judged` where a gate could not judge.
    pub check: String,
    /// The machine that it is about, if it is about one.
    pub host: Option<String>,
    /// The port that it is about, such as `mlx5_0:1`.
    pub port: Option<String>,
    /// How it came out.
    pub status: Health,
    /// What was found.
    pub message: String,
    /// What to do about it, where rdmeter knows.
    pub fix: Option<String>,
    /// The goal, as it was typed.
    pub goal: Option<String>,
    /// The place in `cells` of the cell that it is about, if it is about one.
    pub cell: Option<usize>,
    /// That cell's figure, if it was measured.
    pub figure: Option<f64>,
}

/// Why a figure that meets a goal does not show that its cell does.
struct Doubt {
    cause: &'static str,
    fix: &'static str,
}

fn doubt_about(cell: &Cell, goal: &Goal) -> Option<Doubt> {
    if cell.error.is_some() {
        return Some(Doubt { cause: "not every run finished", fix: "run it again" });
    }
    (goal.is_about_latency() && cell.has_latency_of_lower_depth()).then_some(Doubt {
        cause: "fewer requests were in flight than --depth asks",
        fix: "lower --depth, or use --count with --warmup 0",
    })
}

impl Check {
    const NOT_JUDGED: &str = "not-judged";

    fn new(check: &str, goal: impl ToString, status: Health, message: String) -> Self {
        let (check, goal) = (check.into(), Some(goal.to_string()));
        Self {
            check,
            host: None,
            port: None,
            status,
            message,
            fix: None,
            goal,
            cell: None,
            figure: None,
        }
    }

    /// For each goal, one for every cell that does not meet it, or else one that says that all do.
    pub fn of_goals(record: &Record, goals: &[Goal]) -> Vec<Self> {
        goals.iter().flat_map(|goal| Self::of_goal(record, goal)).collect()
    }

    fn of_goal(record: &Record, goal: &Goal) -> Vec<Self> {
        if record.warns("no-device") {
            let cause = "there was no RDMA device, and shared memory was measured instead";
            return vec![Self::of_record(goal, cause, "to judge that, name --transport shm")];
        }
        let (varying, mut found, mut judged) = (record.varying(), Vec::new(), 0);
        for (index, cell) in record.each_cell().enumerate() {
            // Lists multiply to combinations that cannot exist anywhere, and those owe nothing.
            if cell.skipped && cell.runs.is_empty() && Job::new(&cell.settings).is_err() {
                continue;
            }
            judged += 1;
            let figure = goal.figure_of(&cell);
            let is_met = figure.is_some_and(|figure| goal.accepts(figure));
            let doubt = doubt_about(&cell, goal).filter(|_| is_met);
            if is_met && doubt.is_none() {
                continue;
            }
            let label = match record.mesh {
                Some(_) => format!("{} to {}", cell.local, cell.peer),
                None => cell.label(&varying, |_| true),
            };
            let check = Self::of_miss(goal, &cell, &label, figure, doubt);
            found.push(Self { cell: Some(index), ..check });
        }
        if found.is_empty() && record.warns(Mesh::INTERRUPTED) {
            found.push(Self::of_record(goal, "the experiment never ended", "run it again"));
        }
        if found.is_empty() && judged > 0 {
            let place = if judged == 1 { String::new() } else { format!(" in all {judged} cells") };
            found.push(Self::new("expect", goal, Health::Ok, format!("Met {goal}{place}")));
        }
        found
    }

    fn of_record(goal: &Goal, cause: &str, fix: &str) -> Self {
        let message = format!("Could not judge {goal}: {cause}");
        Self { fix: Some(fix.into()), ..Self::new(Self::NOT_JUDGED, goal, Health::Fail, message) }
    }

    fn of_miss(
        goal: &Goal,
        cell: &Cell,
        label: &str,
        figure: Option<f64>,
        doubt: Option<Doubt>,
    ) -> Self {
        let named = if label.is_empty() { goal.to_string() } else { format!("{goal} [{label}]") };
        let (check, message, fix) = match (figure, doubt) {
            (_, Some(Doubt { cause, fix })) => {
                (Self::NOT_JUDGED, format!("Could not judge {named}: {cause}"), Some(fix))
            }
            (Some(figure), _) => {
                ("expect", format!("Missed {named}: it was {}", goal.show_figure(figure)), None)
            }
            _ if cell.skipped => (
                Self::NOT_JUDGED,
                format!("Could not judge {named}: the cell was skipped"),
                Some("remove the reason for that, or leave the cell out"),
            ),
            _ => (
                "expect",
                format!("Missed {named}: it was not measured"),
                cell.error.is_none().then(|| goal.how_to_measure()),
            ),
        };
        Self {
            host: Some(cell.local.clone()).filter(|host| !host.is_empty()),
            port: cell.ports.local.as_ref().map(|port| format!("{}:{}", port.device, port.port)),
            fix: fix.map(Into::into),
            figure,
            ..Self::new(check, goal, Health::Fail, message)
        }
    }

    /// Whether any rate met the goal of `--slo`.
    pub fn of_slo(Slo { goal, highest_rate, cheapest, .. }: &Slo) -> Self {
        let (status, message) = match highest_rate {
            Some(rate) => {
                (Health::Ok, format!("Met {goal} at {}/s", units::quantity((*rate).into())))
            }
            None => (Health::Fail, format!("Missed {goal} at every rate that was tried")),
        };
        Self { cell: *cheapest, ..Self::new("slo", goal, status, message) }
    }

    /// A diff's gate, from a sentence for each figure that got worse and each that could not be judged.
    pub fn of_regressions(worse: Vec<String>, unjudged: Vec<String>) -> Vec<Self> {
        let check =
            |name, status, message| Self { goal: None, ..Self::new(name, "", status, message) };
        if worse.is_empty() && unjudged.is_empty() {
            return vec![check("regression", Health::Ok, "No regression beyond the margin".into())];
        }
        let worse = worse.into_iter().map(|line| check("regression", Health::Fail, line));
        worse
            .chain(unjudged.into_iter().map(|line| check(Self::NOT_JUDGED, Health::Fail, line)))
            .collect()
    }

    /// Whether it failed because it could not be judged.
    pub fn is_unjudged(&self) -> bool {
        self.check == Self::NOT_JUDGED
    }

    /// The message and then the fix.
    pub fn sentence(&self) -> String {
        self.fix.iter().fold(self.message.clone(), |message, fix| format!("{message}; {fix}"))
    }
}
