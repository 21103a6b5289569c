//! The record: all runs of an experiment, and the machines that made them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mesh::{self, Mesh};
use crate::values::{Connect, Count, DeviceName, Mtu, QpType, Transport};
use crate::{
    Check, Comparison, Curve, Ends, FEWEST_ROUNDS, Figures, Histogram, Host, Plan, Port, Schedule,
    Series, Setting, Settings, Slo, WakeUp, Warning, units,
};

const FORMAT: &str = "rdmeter";
const VERSION: u32 = 1;

/// An experiment's results. Every view is drawn from this alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// Always `rdmeter`.
    pub format: String,
    /// The version of this format.
    pub version: u32,
    /// When the experiment began, as in RFC 3339.
    pub started: Option<String>,
    /// The command line.
    #[serde(default)]
    pub command: Vec<String>,
    /// The seed of the order of runs.
    pub seed: Option<u64>,
    /// How many rounds were planned, or with `--rounds auto` how many were made.
    pub rounds: Option<u32>,
    /// With `--rounds auto`, the time that was allowed. The intervals are then sequential ones.
    pub rounds_auto_ns: Option<u64>,
    /// The length of each run, and of its warm-up.
    pub schedule: Option<Schedule>,
    /// A change within this is called the same.
    pub margin_pct: Option<f64>,
    /// The machines, by the names that cells use.
    pub hosts: BTreeMap<String, Host>,
    /// The results.
    pub cells: Vec<Cell>,
    /// Verdicts on the differences between cells.
    pub comparisons: Vec<Comparison>,
    /// An event's extra time, split by placement.
    #[serde(default)]
    pub wake_ups: Vec<WakeUp>,
    /// What each sweep of sizes shows.
    #[serde(default)]
    pub curves: Vec<Curve>,
    /// Which rates met the goal of `--slo`.
    pub slo: Option<Slo>,
    /// From `mesh`. In memory that holds the pairs, and `cells` is empty.
    pub mesh: Option<Mesh>,
    /// How each goal came out.
    #[serde(default)]
    pub checks: Vec<Check>,
    /// What a reader should know before trusting the figures.
    pub warnings: Vec<Warning>,
}

/// One value of every setting, and what was measured with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cell {
    /// The machine where the command ran.
    pub local: String,
    /// The machine at the far end.
    pub peer: String,
    /// The settings, with `auto` replaced by what it became.
    pub settings: Settings,
    /// In a mesh, the place of what was asked for among its variants.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<u32>,
    /// In a mesh, whether it was a suspect. Only then does it have its runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub measured_again: bool,
    /// What went wrong, or why it was skipped. Runs that finished are kept.
    pub error: Option<String>,
    /// Whether `error` says that the cell cannot run here, which is no failure.
    #[serde(default)]
    pub skipped: bool,
    /// What disturbed it at each end, if anything did at either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disturbed: Option<Ends<Option<crate::Disturbance>>>,
    /// The RDMA ports that it used.
    #[serde(default)]
    pub ports: Ends<Option<Port>>,
    /// The figures over all its runs.
    #[serde(flatten)]
    pub figures: Figures,
    /// Its runs, in order.
    pub runs: Vec<Run>,
}

/// One measurement of one cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// Its round, from 0.
    pub round: u32,
    /// Its place among all runs of the experiment, from 0.
    pub position: u64,
    /// The length of its timed window.
    pub elapsed_ns: u64,
    /// What it measured.
    #[serde(flatten)]
    pub figures: Figures,
    /// Its latency samples.
    pub histogram: Option<Histogram>,
    /// Those behind `marked_latency_ns`.
    pub marked_histogram: Option<Histogram>,
    /// Those behind `lag_ns`.
    pub lag_histogram: Option<Histogram>,
    /// A stream's deliveries over time.
    pub series: Option<Series>,
    /// What competed for each end's CPUs. Null at an end whose device does all its work.
    #[serde(default)]
    pub contention: Ends<Option<crate::Contention>>,
    /// The most messages that a thread was let have in flight, if that was fewer than its queues hold.
    pub depth_limit: Option<u64>,
    /// In a reliable stream, the least time from a post to its completion as the run began.
    pub round_trip_ns: Option<u64>,
    /// In a stream, the share of an end's waits that began with an empty completion queue.
    #[serde(default)]
    pub empty_wait_pct: Ends<Option<f64>>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            started: None,
            command: Vec::new(),
            seed: None,
            rounds: None,
            rounds_auto_ns: None,
            schedule: None,
            margin_pct: None,
            hosts: BTreeMap::new(),
            cells: Vec::new(),
            comparisons: Vec::new(),
            wake_ups: Vec::new(),
            curves: Vec::new(),
            slo: None,
            mesh: None,
            checks: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

impl FromStr for Record {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Heading {
            format: String,
            version: u64,
            mesh: Option<serde_json::Value>,
        }
        if crate::partial::is_partial(text) {
            let record = crate::partial::read(text)?;
            crate::damage::check(&record).map_err(|cause| format!("it is damaged ({cause})"))?;
            return Ok(record);
        }
        let remedy = "save one with -o";
        match serde_json::from_str::<Heading>(text) {
            Err(_) if text.trim().is_empty() => Err(format!("it is empty; {remedy}")),
            // A number that ends at its point is called invalid.
            Err(cause)
                if cause.is_eof()
                    || text.starts_with('{') && text.trim_end().ends_with(['.', '-', 'e']) =>
            {
                Err(format!("it is cut short ({cause})"))
            }
            Err(cause) => Err(format!("it is not a record of rdmeter's ({cause}); {remedy}")),
            Ok(heading) if heading.format != FORMAT => {
                Err(format!("it is not a record of rdmeter's; {remedy}"))
            }
            Ok(Heading { version, .. }) if version > VERSION.into() => Err(format!(
                "it has version {version} of the format, and this rdmeter knows only {VERSION}: upgrade rdmeter"
            )),
            Ok(Heading { mesh, .. }) => mesh
                .map_or_else(|| serde_json::from_str(text), |mesh| mesh::read(text, mesh))
                .map_err(|cause| cause.to_string())
                .and_then(|record| crate::damage::check(&record).map(|()| record))
                .map_err(|cause| format!("it is damaged ({cause})")),
        }
    }
}

impl Record {
    /// Whether it has a warning with this code.
    pub fn warns(&self, code: &str) -> bool {
        self.warnings.iter().any(|warning| warning.code == code)
    }

    /// The JSON Schema of what this release writes.
    pub fn schema() -> serde_json::Value {
        schemars::schema_for!(Self).into()
    }

    /// As a file has it, on one line.
    pub fn to_json(&self) -> String {
        let written = self
            .mesh
            .as_ref()
            .map_or_else(|| serde_json::to_string(self), |mesh| mesh::write(self, mesh));
        written.expect("a record's keys are text") + "\n"
    }

    /// Its cells, or its mesh's pairs as cells.
    pub fn each_cell(&self) -> impl Iterator<Item = Cow<'_, Cell>> {
        let pairs = self
            .mesh
            .iter()
            .flat_map(|mesh| mesh.pairs.iter().map(|pair| Cow::Owned(mesh.cell(pair))));
        self.cells.iter().map(Cow::Borrowed).chain(pairs)
    }

    /// Whether anything was measured.
    pub fn has_figures(&self) -> bool {
        self.cells.iter().any(|cell| !cell.runs.is_empty())
            || self.mesh.as_ref().is_some_and(Mesh::has_figures)
    }

    /// A record of `plan` with no runs yet.
    pub fn new(plan: &Plan) -> Self {
        let cell = |settings: &Settings| Cell { settings: settings.clone(), ..Cell::default() };
        Self {
            seed: Some(plan.seed),
            rounds: Some(plan.rounds),
            schedule: Some(plan.schedule),
            margin_pct: Some(units::percent(plan.margin)),
            cells: plan.cells.iter().map(cell).collect(),
            ..Self::default()
        }
    }

    /// Works out all that follows from the runs: figures, verdicts, curves and warnings.
    pub fn summarise(&mut self, plan: &Plan) {
        for cell in &mut self.cells {
            cell.figures = Figures::over(&cell.runs);
            cell.disturbed = cell.is_disturbed().then(|| cell.disturbances());
        }
        let is_sequential = self.rounds_auto_ns.is_some();
        self.comparisons = Comparison::judged(&self.cells, &plan.pairs, plan.margin, is_sequential);
        if self.comparisons.extract_if(.., |comparison| comparison.ci.is_none()).count() > 0 {
            let remedy = match is_sequential {
                true => " Give --rounds auto more time, or shorten --time.",
                false => "",
            };
            let message = format!(
                "A verdict needs {FEWEST_ROUNDS} rounds, so a difference here may be noise.{remedy}"
            );
            self.warnings.push(Warning::new("too-few-rounds", message));
        }
        self.wake_ups = WakeUp::beside(&self.cells, &self.comparisons, is_sequential);
        self.curves = plan.sweeps.iter().filter_map(|cells| Curve::through(self, cells)).collect();
        let found = crate::warnings::find(self);
        self.warnings.extend(found);
    }

    /// Adds a warning if a cell ran between a port and itself.
    pub fn note_loopback(&mut self) {
        if self.cells.iter().any(|cell| !cell.runs.is_empty() && cell.has_one_port()) {
            let message = "Both ends used one port, so no packet crossed a link.";
            self.warnings.push(Warning::new("loopback", message));
        }
    }

    /// Whether a run failed, or no cell could run.
    pub fn failed(&self) -> bool {
        self.cells.iter().any(|cell| cell.error.is_some() && !cell.skipped)
            || self.mesh.as_ref().is_some_and(Mesh::failed)
            || self.warnings.iter().any(|warning| warning.code == Mesh::INTERRUPTED)
            || !self.has_figures()
    }

    /// The settings whose values differ between cells. One that only follows another is no second
    /// difference, and neither is a choice that only some cells got far enough to make.
    pub fn varying(&self) -> Vec<&'static Setting> {
        let varies = |setting: &&Setting| {
            // What an imported result does not say, it must not seem to share with another.
            let may_be_unknown = |cell: &Cell| match setting.key {
                "size" | "op" | "transport" => true,
                "qp" => cell.settings.transport == Some(Transport::Verbs),
                _ => setting.tests.is_empty(),
            };
            let unknown =
                |cell: &Cell| (may_be_unknown(cell) && !cell.runs.is_empty()).then(String::new);
            let shown = self
                .cells
                .iter()
                .filter_map(|cell| setting.show(&cell.settings).or_else(|| unknown(cell)));
            let values: Vec<String> = shown.filter(|value| value != "auto").collect();
            // A cell that never opened its device has the name without the port.
            let is_device = setting.key.ends_with("device");
            let agree = |longest: &String, value: &String| {
                longest == value || is_device && longest.split(':').next() == Some(value)
            };
            let longest = values.iter().max_by_key(|value| value.len());
            longest.is_some_and(|longest| values.iter().any(|value| !agree(longest, value)))
                && !self.only_follows(setting.key)
        };
        crate::SETTINGS.iter().filter(varies).collect()
    }

    /// Whether it is two records side by side, from [`Record::diff`].
    pub fn is_diff(&self) -> bool {
        self.comparisons.first().is_some_and(|comparison| comparison.setting.is_none())
    }

    /// Whether its cells ran between different machines, as those of a mesh do.
    pub fn varies_hosts(&self) -> bool {
        self.cells
            .windows(2)
            .any(|cells| (&cells[0].local, &cells[0].peer) != (&cells[1].local, &cells[1].peer))
    }

    /// Whether in every cell this setting has the value of the one that it follows by default.
    pub fn only_follows(&self, key: &str) -> bool {
        self.cells.iter().map(|cell| &cell.settings).all(|cell| match key {
            "peer_wait" => cell.peer_wait.is_none_or(|wait| Some(wait) == cell.wait),
            "response_size" => cell.response_size.is_none_or(|size| Some(size) == cell.size),
            _ => false,
        })
    }

    /// Names a cell by what sets it apart, such as `op read, wait event`. Empty if nothing does.
    pub fn label(&self, cell: &Cell) -> String {
        cell.label(&self.varying(), |_| true)
    }
}

impl Cell {
    /// Its values of those of `settings` whose keys are `wanted`, such as `op read, wait event`.
    pub fn label(&self, settings: &[&Setting], wanted: impl Fn(&str) -> bool) -> String {
        let shown = |setting: &&Setting| {
            Some(format!("{} {}", setting.flag(), setting.show(&self.settings)?))
        };
        settings
            .iter()
            .filter(|setting| wanted(setting.key))
            .filter_map(shown)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Whether both its ends used the same port of the same machine.
    pub(crate) fn has_one_port(&self) -> bool {
        self.local == self.peer
            && self.ports.local.is_some()
            && self.settings.device == self.settings.peer_device
    }

    /// Notes the ports that a run used, and what they made of `auto`.
    pub fn ran_on(&mut self, ports: Ends<Option<Port>>) {
        let name = |port: &Port| DeviceName { name: port.device.clone(), port: Some(port.port) };
        let settings = &mut self.settings;
        if let Ends { local: Some(local), peer: Some(peer) } = &ports {
            (settings.device, settings.peer_device) = (Some(name(local)), Some(name(peer)));
        }
        if let Some(local) =
            ports.local.as_ref().filter(|_| settings.transport == Some(Transport::Verbs))
        {
            settings.inline = local.inline.map(Into::into);
            settings.blueflame = local.blueflame.map(|state| state.on.into());
            settings.thread_domain = local.thread_domain.map(Into::into);
            settings.connect = Some(if local.cm { Connect::Cm } else { Connect::Control });
            (settings.post, settings.relaxed_ordering) =
                (local.post, local.relaxed_ordering.map(Into::into));
            // Its provider takes no request that is not signalled.
            if local.protocol == "EFA" {
                settings.signal_every = settings.signal_every.map(|_| Count(1));
            }
            if !settings.qp.is_some_and(QpType::is_datagram) {
                settings.mtu = Mtu::try_from(u64::from(local.mtu)).ok();
            }
        }
        self.ports = ports;
    }
}
