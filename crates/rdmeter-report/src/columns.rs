//! The figures that tables show, and how each is written.

use rdmeter_record::{Arrivals, Cell, Cpu, Latency, Measure, Test, units};

/// One column of figures.
pub struct Column {
    pub heading: &'static str,
    /// `None` where the figure was not measured or does not apply.
    pub show: fn(&Cell) -> Option<String>,
}

macro_rules! columns {
    ($($heading:literal => $show:expr),+ $(,)?) => { &[$(Column { heading: $heading, show: $show }),+] };
}

/// The main table of a test.
pub fn results(test: Test) -> &'static [Column] {
    match test {
        Test::Lat => columns! {
            "\np50" => |cell| latency(cell, |latency| latency.p50),
            "half, as\nperftest" => |cell| {
                let is_ping_pong = cell.settings.measure == Some(Measure::PingPong);
                latency(cell, |latency| Some(latency.p50? / 2.0)).filter(|_| is_ping_pong)
            },
            "\np99" => |cell| latency(cell, |latency| latency.p99),
            "\np99.9" => |cell| latency(cell, |latency| latency.p999),
            "\nmax" => |cell| latency(cell, |latency| latency.max),
            "local\nCPU" => |cell| cell.figures.cpu.local.process_pct.map(percent),
            "CPU\nper op" => |cell| cell.figures.cpu.local.ns_per_op.map(units::time),
            "peer\nCPU" => |cell| cell.figures.cpu.peer.process_pct.map(percent),
            "CPU\nper op" => |cell| cell.figures.cpu.peer.ns_per_op.map(units::time),
            "sleeps\nper op" => |cell| cell.figures.sleeps_per_op.map(fraction),
        },
        Test::Rpc => columns! {
            "\nreq/s" => |cell| cell.figures.ops_per_s.map(units::quantity),
            "\np50" => |cell| latency(cell, |latency| latency.p50),
            "\np99" => |cell| latency(cell, |latency| latency.p99),
            "\np99.9" => |cell| latency(cell, |latency| latency.p999),
            "first of\nburst" => |cell| marked(cell).filter(|_| cell.settings.arrivals != Some(Arrivals::Step)),
            "after\nstep" => |cell| marked(cell).filter(|_| cell.settings.arrivals == Some(Arrivals::Step)),
            "client\nCPU" => |cell| cell.figures.cpu.local.process_pct.map(percent),
            "server\nCPU" => |cell| cell.figures.cpu.peer.process_pct.map(percent),
            "req per\nCPU s" => |cell| cell.figures.cpu.peer.ops_per_cpu_s.map(units::quantity),
            "sleeps\nper req" => |cell| cell.figures.cpu.peer.sleeps_per_op.map(fraction),
        },
        Test::Bw => columns! {
            "\nGbit/s" => |cell| cell.figures.bytes_per_s.map(|bytes| units::significant(bytes * 8e-9)),
            "\nmsg/s" => |cell| cell.figures.ops_per_s.map(units::quantity),
            "sent\nmsg/s" => |cell| cell.figures.sent_per_s.filter(|_| cell.figures.lost != Some(0)).map(units::quantity),
            "of\nlink" => |cell| cell.figures.link_pct.map(percent),
            "local\nCPU" => |cell| cell.figures.cpu.local.process_pct.map(percent),
            "CPU\nper byte" => |cell| cell.figures.cpu.local.ns_per_byte.map(units::time),
            "peer\nCPU" => |cell| cell.figures.cpu.peer.process_pct.map(percent),
            "CPU\nper byte" => |cell| cell.figures.cpu.peer.ns_per_byte.map(units::time),
            "longest\ngap" => |cell| cell.figures.longest_gap_ns.map(|gap| units::time(gap as f64)),
        },
    }
}

/// Where the CPU time went.
pub const CPU: &[Column] = columns! {
    "local\nuser" => |cell| cell.figures.cpu.local.user_pct.map(percent),
    "\nsystem" => |cell| cell.figures.cpu.local.system_pct.map(percent),
    "switches\nper op" => |cell| switches(cell, &cell.figures.cpu.local),
    "whole\nmachine" => |cell| cell.figures.cpu.local.host_pct.map(coarse_percent),
    "in\nirq" => |cell| cell.figures.cpu.local.host_irq_pct.map(coarse_percent),
    "peer\nuser" => |cell| cell.figures.cpu.peer.user_pct.map(percent),
    "\nsystem" => |cell| cell.figures.cpu.peer.system_pct.map(percent),
    "switches\nper op" => |cell| switches(cell, &cell.figures.cpu.peer),
    "peer's\nmachine" => |cell| cell.figures.cpu.peer.host_pct.map(coarse_percent),
    "in\nirq" => |cell| cell.figures.cpu.peer.host_irq_pct.map(coarse_percent),
};

fn latency(cell: &Cell, figure: fn(&Latency) -> Option<f64>) -> Option<String> {
    figure(cell.figures.latency_ns.as_ref()?).map(units::time)
}

fn marked(cell: &Cell) -> Option<String> {
    cell.figures.marked_latency_ns.as_ref()?.p50.map(units::time)
}

fn switches(cell: &Cell, cpu: &Cpu) -> Option<String> {
    let switches = cpu.voluntary_switches? as f64 + cpu.involuntary_switches? as f64;
    Some(fraction(switches / cell.figures.operations.filter(|&count| count > 0)? as f64))
}

fn percent(percent: f64) -> String {
    if percent < 99.95 { format!("{percent:.1}%") } else { coarse_percent(percent) }
}

pub fn coarse_percent(percent: f64) -> String {
    format!("{percent:.0}%")
}

fn fraction(fraction: f64) -> String {
    format!("{fraction:.2}")
}
