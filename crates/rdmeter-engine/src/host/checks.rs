//! `doctor`'s checks of a machine: what limits runs, or bends their figures.

use rdmeter_record::{Clock, Finding, Port, units};

use super::machine::processors;
use super::topology::{Root, numbered};
use super::{memlock, read_line};

/// Enough for the default runs, and for sweeps up to a few megabytes.
const AMPLE_MEMLOCK: u64 = 64 << 20;
/// Several times what a cycle counter costs, and a tenth of a fast operation.
const SLOW_CLOCK_NS: f64 = 100.0;
/// An idle state that takes longer to leave adds more than an event itself costs.
const SLOW_WAKE_US: u64 = 10;

pub fn check_machine(root: &Root, clock: &Clock, port: Option<&Port>) -> Vec<Finding> {
    let mut found = vec![
        check_memlock(memlock::limit()),
        check_clock(clock),
        governor(root),
        idle_states(root),
    ];
    found.extend(port.map(|port| numa(root, port)));
    found
}

fn check_memlock(limit: Option<u64>) -> Finding {
    match limit.map(|limit| (limit, format!("{} can be locked", units::about_bytes(limit as f64))))
    {
        None => Finding::ok("memlock", "no limit"),
        Some((AMPLE_MEMLOCK.., message)) => Finding::ok("memlock", message),
        Some((_, message)) => Finding::warn(
            "memlock",
            format!("only {message}, so larger runs will fail"),
            memlock::RAISE,
        ),
    }
}

fn check_clock(Clock { source, cost_ns, .. }: &Clock) -> Finding {
    let message = format!("{source}, at {} a reading", units::time(*cost_ns));
    if *cost_ns < SLOW_CLOCK_NS {
        return Finding::ok("clock", message);
    }
    let fix = "allow for it in small times; on real hardware, see in the kernel log why the cycle counter is not trusted";
    Finding::warn("clock", format!("{message}, which is part of every sample"), fix)
}

fn governor(root: &Root) -> Finding {
    match processors(&root.0).governor {
        None => Finding::ok("governor", "the kernel does not scale the frequency"),
        Some(name) if name == "performance" => Finding::ok("governor", name),
        Some(name) => Finding::warn(
            "governor",
            format!(
                "{name}, so a waiter that sleeps runs at a lower frequency than one that polls"
            ),
            "run 'cpupower frequency-set -g performance'",
        ),
    }
}

fn idle_states(root: &Root) -> Finding {
    let states =
        numbered(&root.0.join("sys/devices/system/cpu/cpu0/cpuidle"), "state").into_values();
    let enabled = states.filter(|state| read_line(state.join("disable")).as_deref() != Some("1"));
    let slowest = enabled
        .filter_map(|state| {
            Some((
                read_line(state.join("latency"))?.parse::<u64>().ok()?,
                read_line(state.join("name"))?,
            ))
        })
        .max();
    let Some((micros, name)) = slowest else {
        return Finding::ok("idle", "the kernel lists no idle states");
    };
    let message = format!("the deepest state, {name}, takes up to {micros} µs to leave");
    if micros <= SLOW_WAKE_US {
        return Finding::ok("idle", message);
    }
    let fix =
        format!("unless you mean to measure that, run 'cpupower idle-set -D {}'", SLOW_WAKE_US + 1);
    Finding::warn("idle", format!("{message}, which adds to a sleeper's latency"), fix)
}

fn numa(root: &Root, Port { device, numa_node, .. }: &Port) -> Finding {
    let nodes = numbered(&root.0.join("sys/devices/system/node"), "node");
    let near =
        numa_node.and_then(|node| Some((node, read_line(nodes.get(&node)?.join("cpulist"))?)));
    match near {
        _ if nodes.len() <= 1 => Finding::ok("numa", "one node"),
        None => Finding::ok(
            "numa",
            format!("{device} is near none of the {} nodes in particular", nodes.len()),
        ),
        Some((node, cpus)) => Finding::warn(
            "numa",
            format!("{device} is on node {node} of {}, and a run may land on another", nodes.len()),
            format!(
                "pin this end to {}, with --cpu or --peer-cpu",
                cpus.split(',').next().unwrap_or_default()
            ),
        ),
    }
}

#[cfg(test)]
mod tests {
    use rdmeter_record::Health;

    use super::*;

    #[test]
    fn a_machine_that_saves_power_gets_a_fix_for_each_way_in_which_it_does() {
        let folder = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = folder.path().join("sys/devices/system").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let port = Port { device: "mlx5_0".into(), numa_node: Some(1), ..Port::default() };
        let root = Root(folder.path().into());
        let check = || [governor(&root), idle_states(&root), numa(&root, &port)];
        assert_eq!(check().map(|found| found.status), [Health::Ok; 3]);

        write("cpu/cpufreq/policy0/scaling_governor", "powersave\n");
        for (state, name, latency) in [(1, "C1", "2"), (2, "C6", "133")] {
            write(&format!("cpu/cpu0/cpuidle/state{state}/name"), name);
            write(&format!("cpu/cpu0/cpuidle/state{state}/latency"), latency);
        }
        write("node/node0/cpulist", "0-15,32-47\n");
        write("node/node1/cpulist", "16-31,48-63\n");
        for (found, told) in
            check().iter().zip(["-g performance", "C6, takes up to 133 µs", "to 16-31,"])
        {
            assert!(found.status == Health::Warn && found.sentence().contains(told), "{found:?}");
        }
        write("cpu/cpu0/cpuidle/state2/disable", "1\n");
        assert_eq!(idle_states(&root).status, Health::Ok);
    }

    #[test]
    fn a_low_limit_and_a_slow_clock_are_warnings() {
        assert_eq!(
            [None, Some(1 << 30), Some(8 << 20)].map(|limit| check_memlock(limit).status),
            [Health::Ok, Health::Ok, Health::Warn]
        );
        let clock =
            |cost_ns| check_clock(&Clock { source: "monotonic".into(), hz: 1e9, cost_ns }).status;
        assert_eq!([25.0, 600.0].map(clock), [Health::Ok, Health::Warn]);
    }
}
