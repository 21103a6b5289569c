//! A watched link in virtual time, at ten probes a second.

use std::time::Duration;

use rdmeter_record::{Counters, Link, LinkEvent, Observation, Tolerance};

struct Watch {
    link: Link,
    probes: u64,
}

const NORMAL: Option<u64> = Some(100_000);

impl Watch {
    fn new(above: Option<Duration>) -> Self {
        Self {
            link: Link::new("a".into(), Tolerance { by: Duration::from_micros(500), above }),
            probes: 0,
        }
    }

    fn learned() -> Self {
        let mut watch = Self::new(None);
        assert_eq!(watch.run(30, |_| NORMAL), [(20, "up")]);
        watch
    }

    fn see(&mut self, observation: Observation) -> Option<LinkEvent> {
        self.link.observe(Duration::from_millis(100 * self.probes), observation)
    }

    /// Each event, and how many of these probes it took.
    fn run(&mut self, count: u64, time: impl Fn(u64) -> Option<u64>) -> Vec<(u64, &'static str)> {
        let probe = |number| {
            self.probes += 1;
            Some((number, self.see(Observation::Probe(time(number)))?.event))
        };
        (1..=count).filter_map(probe).collect()
    }
}

#[test]
fn hours_of_noise_and_lone_stalls_raises_no_alarm() {
    let noisy = |number: u64| {
        let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        Some(match number {
            _ if number.is_multiple_of(700) => 300_000_000,
            _ if number % 500 < 8 || mixed.is_multiple_of(10) => 8_000_000,
            _ => 50_000 + mixed % 300_000,
        })
    };
    assert_eq!(Watch::learned().run(86_400, noisy), []);
}

#[test]
fn a_delay_is_slow_for_as_long_as_it_lasts_and_is_never_learned() {
    for delay in [1_000_000, 20_000_000, 300_000_000] {
        let mut watch = Watch::learned();
        assert_eq!(watch.run(5000, |_| Some(delay)), [(12, "slow")]);
        assert_eq!(
            (watch.link.status.normal_ns, watch.link.status.latency_ns),
            (NORMAL, Some(delay))
        );
        assert_eq!(
            (watch.run(200, |_| NORMAL), watch.link.status.lost),
            (vec![(12, "recovered")], 0)
        );
    }
    assert_eq!(Watch::learned().run(100, |_| Some(550_000)), [], "within the tolerance");
    assert_eq!(
        Watch::new(Some(Duration::from_millis(5))).run(50, |_| Some(20_000_000)),
        [(12, "slow")]
    );
}

#[test]
fn loss_shows_as_silence_or_as_a_resend() {
    for lost in [None, Some(67_000_000)] {
        let mut watch = Watch::learned();
        assert_eq!(
            watch.run(95, |number| if number % 10 == 0 { lost } else { NORMAL }),
            [(31, "lossy")]
        );
        assert_eq!(watch.link.status.lost, 9);
        assert!(matches!(watch.run(200, |_| NORMAL)[..], [(90..=100, "recovered")]));
    }
}

#[test]
fn an_outage_is_told_once_and_its_end_is_not_taken_for_loss() {
    let mut watch = Watch::learned();
    assert_eq!(watch.run(50, |_| None), [(10, "down")]);
    assert_eq!(
        (watch.see(Observation::Failure("gone".into())), watch.link.status.latency_ns),
        (None, None)
    );
    assert_eq!(watch.run(200, |_| NORMAL), [(3, "recovered")]);
    assert_eq!(watch.see(Observation::Failure("gone".into())).unwrap().message, "a is down: gone.");
    assert_eq!(watch.run(50, |_| Some(20_000_000)), [(15, "slow")]);
}

#[test]
fn an_event_says_whether_error_counters_moved_shortly_before() {
    let mut watch = Watch::learned();
    let fail = |watch: &mut Watch| watch.see(Observation::Failure("gone".into())).unwrap();
    watch.see(Observation::Errors(Counters::from([("packet_seq_err".into(), 2)])));
    assert!(fail(&mut watch).message.ends_with("Error counters moved: packet_seq_err +2."));
    watch.run(200, |_| NORMAL);
    watch.see(Observation::Errors(Counters::new()));
    let event = fail(&mut watch);
    assert!(event.counters_moved == Some(false) && event.message.ends_with("stayed at zero."));
}

#[test]
fn a_saturated_counter_makes_errors_unknown_until_another_moves() {
    let mut watch = Watch::learned();
    watch.see(Observation::Errors(Counters::from([("symbol_error".into(), 0)])));
    watch.see(Observation::Errors(Counters::new()));
    let event = watch.see(Observation::Failure("gone".into())).unwrap();
    assert!(event.message.contains("maximum: symbol_error. Reset them"), "{event:?}");
    assert!(!event.message.contains("stayed at zero"), "{event:?}");
    assert_eq!((event.counters_moved, &watch.link.status.error_counters), (None, &None));

    let moved = Counters::from([("link_downed".into(), 1)]);
    watch.see(Observation::Errors(moved.clone()));
    assert_eq!(watch.link.status.error_counters, Some(moved));
}
