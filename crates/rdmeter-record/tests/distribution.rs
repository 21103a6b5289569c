//! A cell's percentiles describe one distribution, in which each run weighs the same.

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rdmeter_record::{Figures, Histogram, Latency, Run};

fn run(buckets: impl IntoIterator<Item = (u64, u64)>) -> Run {
    let buckets = Vec::from_iter(buckets);
    let histogram = Histogram {
        min_ns: buckets[0].0,
        max_ns: buckets[buckets.len() - 1].0,
        sum_ns: buckets.iter().map(|(nanos, count)| nanos * count).sum(),
        buckets,
    };
    let figures = Figures { latency_ns: histogram.latency(), ..Figures::default() };
    Run { figures, histogram: Some(histogram), ..Run::default() }
}

fn over(runs: &[Run]) -> Latency {
    Figures::over(runs).latency_ns.unwrap()
}

/// Runs whose speeds and numbers of samples differ by up to a million times.
fn runs() -> impl Strategy<Value = Vec<Run>> {
    let scaled = |(slow, many, buckets): (u32, u32, BTreeMap<u64, u64>)| {
        run(buckets.into_iter().map(|(nanos, count)| (nanos << slow, count << many)))
    };
    vec((0..20u32, 0..20u32, btree_map(1..500u64, 1..40u64, 1..12)).prop_map(scaled), 1..14)
}

/// The share of a run's samples whose times are `wanted`, averaged over the runs.
fn share(runs: &[Run], wanted: impl Fn(f64) -> bool) -> f64 {
    let of_run = |run: &Run| {
        let histogram = run.histogram.as_ref().unwrap();
        let buckets = histogram.buckets.iter().filter(|(nanos, _)| wanted(*nanos as f64));
        buckets.map(|(_, count)| count).sum::<u64>() as f64 / histogram.count() as f64
    };
    runs.iter().map(of_run).sum::<f64>() / runs.len() as f64
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_figures_are_in_order_with_and_without_samples(runs in runs()) {
        let imported = runs.iter().map(|run| Run { histogram: None, ..run.clone() });
        for Latency { min, p50, p90, p99, p999, max, mean, .. } in
            [over(&runs), over(&Vec::from_iter(imported))]
        {
            prop_assert!([min, p50, p90, p99, p999, max].iter().flatten().is_sorted());
            prop_assert!([min, mean, max].map(Option::unwrap).is_sorted() && p50.is_some());
        }
    }

    #[test]
    fn each_percentile_has_its_share_of_every_run_beyond_it(runs in runs()) {
        let Latency { p50, p90, p99, p999, .. } = over(&runs);
        for (found, beyond) in [(p50, 0.5), (p90, 0.1), (p99, 0.01), (p999, 0.001)] {
            let Some(found) = found else { continue };
            prop_assert!(share(&runs, |nanos| nanos > found) <= beyond + 1e-6);
            prop_assert!(share(&runs, |nanos| nanos >= found) >= beyond - 1e-6);
        }
    }

    #[test]
    fn a_cell_of_one_run_has_that_runs_figures(runs in runs()) {
        prop_assert_eq!(Some(over(&runs[..1])), runs[0].figures.latency_ns.clone());
    }
}

#[test]
fn slow_runs_with_few_samples_are_not_drowned_out_by_fast_ones() {
    let mix = |slow_samples: u64| {
        let slow = run((0..slow_samples).map(|step| (12_000_000 + step, 1)));
        over(&[vec![run([(300, 490_000), (441, 10_000)]); 3], vec![slow; 7]].concat())
    };
    let found = mix(1000);
    assert_eq!((found.p50, found.p99), (Some(12_000_285.0), Some(12_000_985.0)));
    assert!((8.4e6..8.41e6).contains(&found.mean.unwrap()));
    let found = mix(12);
    assert_eq!((found.p50, found.p99), (Some(12_000_003.0), Some(12_000_011.0)));
}
