//! The trimmed t keeps its promises, in seeded simulations and against scipy.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rdmeter_record::{Estimate, FEWEST_ROUNDS, Verdict};

const EXPERIMENTS: usize = 2000;

/// The log of a run's error, from its place in the experiment, which runs from 0 to 1.
type Noise = fn(&mut ChaCha8Rng, f64) -> f64;

fn normal(random: &mut ChaCha8Rng) -> f64 {
    let radius = (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt();
    radius * (std::f64::consts::TAU * random.random::<f64>()).cos()
}

const NOISES: [(&str, Noise); 4] = [
    ("normal", |random, _| 0.1 * normal(random)),
    ("skewed", |random, _| 0.08 * normal(random).exp()),
    ("drifting", |random, place| 0.5 * place + 0.05 * normal(random)),
    ("outliers", |random, _| {
        0.1 * normal(random) + if random.random_bool(0.04) { 1.5 } else { 0.0 }
    }),
];

/// The logs of each cell's runs, made in shuffled rounds.
fn experiment(random: &mut ChaCha8Rng, noise: Noise, cells: usize, rounds: usize) -> Vec<Vec<f64>> {
    let mut run = |round: usize| {
        let place = (round as f64 + random.random::<f64>()) / rounds as f64;
        noise(random, place)
    };
    (0..cells).map(|_| (0..rounds).map(&mut run).collect()).collect()
}

fn paired(before: &[f64], after: &[f64], effect: f64) -> Estimate {
    Estimate::of(
        &before
            .iter()
            .zip(after)
            .map(|(before, after)| after + effect - before)
            .collect::<Vec<_>>(),
    )
    .unwrap()
}

fn share(holds: impl FnMut(&mut ChaCha8Rng) -> bool) -> f64 {
    share_of(EXPERIMENTS, holds)
}

fn share_of(experiments: usize, mut holds: impl FnMut(&mut ChaCha8Rng) -> bool) -> f64 {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    (0..experiments).filter(|_| holds(&mut random)).count() as f64 / experiments as f64
}

#[test]
fn few_experiments_show_a_difference_that_is_not_there() {
    for (name, noise) in NOISES {
        for (comparisons, rounds) in
            [(1, 5), (1, 10), (1, 30), (5, 10), (25, 5), (25, 10), (25, 20)]
        {
            let false_alarms = share(|random| {
                let cells = experiment(random, noise, comparisons + 1, rounds);
                let verdict =
                    |cell: &Vec<f64>| paired(&cells[0], cell, 0.0).verdict(comparisons, 0.0);
                cells[1..].iter().any(|cell| verdict(cell) != Verdict::Inconclusive)
            });
            println!("{name}, {comparisons} comparisons, {rounds} rounds: {false_alarms}");
            assert!(false_alarms <= 0.07);
        }
    }
}

#[test]
fn intervals_hold_the_true_ratio_paired_and_unpaired() {
    for (name, noise) in NOISES {
        for (rounds, is_paired) in [(5, true), (10, true), (30, true), (5, false), (10, false)] {
            let coverage = share(|random| {
                let cells = experiment(random, noise, 2, rounds);
                let alone = |cell: usize, effect| paired(&vec![0.0; rounds], &cells[cell], effect);
                let found = if is_paired {
                    paired(&cells[0], &cells[1], 0.2)
                } else {
                    alone(1, 0.2).less(alone(0, 0.0))
                };
                matches!(found.interval(1), [low, high] if (low..=high).contains(&0.2))
            });
            println!("{name}, {rounds} rounds, paired {is_paired}: {coverage}");
            assert!(coverage >= 0.93);
        }
    }
}

#[test]
fn what_is_called_detectable_is_seen_about_four_times_in_five() {
    for (name, noise) in NOISES {
        for family in [1, 5] {
            let run = |random: &mut ChaCha8Rng, effect| {
                let cells = experiment(random, noise, 2, 10);
                paired(&cells[0], &cells[1], effect)
            };
            // What one experiment says is put to the test of another.
            let mut said = Vec::new();
            share(|random| {
                said.push(run(random, 0.0).detectable(family));
                true
            });
            said.sort_by(f64::total_cmp);
            let seen = share(|random| {
                run(random, said[EXPERIMENTS / 2]).verdict(family, 0.0) == Verdict::Higher
            });
            println!("{name}, {family} comparisons: {seen}");
            assert!((0.7..0.9).contains(&seen));
        }
    }
}

#[test]
fn the_rounds_that_are_asked_for_settle_it_whatever_the_true_difference() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    // Halfway to the margin is the hardest, being as far from no change as from the margin.
    for effect in [0.0, 0.025, -0.025, 0.05] {
        let mut run = |rounds| {
            let cells = experiment(&mut random, NOISES[0].1, 2, rounds);
            paired(&cells[0], &cells[1], effect)
        };
        let (mut asked, mut settled) = (0, 0);
        while asked < 200 {
            let first = run(10);
            if first.verdict(1, 0.05) == Verdict::Inconclusive {
                let needed = first.rounds_to_settle(1, 0.05).unwrap() as usize;
                // A spread of 0.14 and half a margin of 0.024 call for about 270.
                assert!(needed < 2500, "{needed}");
                asked += 1;
                settled += usize::from(run(needed).verdict(1, 0.05) != Verdict::Inconclusive);
            }
        }
        assert!(settled >= 160, "{effect}: {settled} of 200");
    }
}

/// Noise with no variance at all, and a machine whose load comes and goes while it drifts.
const WILD_NOISES: [(&str, Noise); 2] = [
    ("Cauchy", |random, _| 0.05 * normal(random) / normal(random)),
    ("heavy and drifting", |random, place| {
        let load = if (place * 7.0).fract() < 0.3 { 1.0 } else { 0.0 };
        place + load + 0.05 * (1.5 * normal(random)).exp()
    }),
];

/// Looks after every round, up to `most`, and stops at the first verdict.
fn settle(
    random: &mut ChaCha8Rng,
    noise: Noise,
    effect: f64,
    (most, is_sequential): (usize, bool),
) -> Estimate {
    let cells = experiment(random, noise, 2, most);
    let after = |rounds: usize| {
        paired(&cells[0][..rounds], &cells[1][..rounds], effect).sequential(is_sequential)
    };
    let has_verdict = |found: &Estimate| found.verdict(1, 0.05) != Verdict::Inconclusive;
    (FEWEST_ROUNDS..most).map(after).find(has_verdict).unwrap_or_else(|| after(most))
}

fn is_different(found: Estimate) -> bool {
    matches!(found.verdict(1, 0.05), Verdict::Higher | Verdict::Lower)
}

#[test]
fn looking_after_every_round_calls_at_most_one_control_in_twenty_different() {
    for (name, noise) in NOISES.into_iter().chain(WILD_NOISES) {
        let different =
            share_of(600, |random| is_different(settle(random, noise, 0.0, (100, true))));
        println!("{name}: {different}");
        assert!(different <= 0.05, "{name}: {different}");
    }
    // The intervals for a fixed number of rounds fail the same test.
    let fixed = share_of(100, |random| is_different(settle(random, NOISES[0].1, 0.0, (60, false))));
    assert!(fixed > 0.12, "{fixed}");
}

#[test]
fn the_interval_at_which_it_stops_holds_the_truth_and_a_large_change_is_soon_seen() {
    for (name, noise) in NOISES {
        let coverage = share_of(400, |random| {
            let [low, high] = settle(random, noise, 0.15, (60, true)).interval(1);
            (low..=high).contains(&0.15)
        });
        let soon = share_of(400, |random| {
            settle(random, noise, 1.0, (12, true)).verdict(1, 0.05) == Verdict::Higher
        });
        println!("{name}: coverage {coverage}, seen within 12 rounds {soon}");
        assert!(coverage >= 0.95 && soon >= 0.9, "{name}: {coverage}, {soon}");
    }
}

#[test]
fn a_sequential_interval_ends_where_the_evidence_against_a_mean_is_twenty_to_one() {
    let values = [3.1, 2.4, 9.7, 2.9, 3.3, 2.2, 2.8];
    let found = Estimate::of(&values).unwrap().sequential(true);
    // The Bayes factor from the raw sums, where the product inverts a formula in t.
    let evidence = |mean: f64| {
        let (count, precision) = (values.len() as f64, 2.0 * 0.05f64.sqrt());
        let sum: f64 = values.iter().map(|value| value - mean).sum();
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let all = (count + precision) * squares;
        (precision / (count + precision)).sqrt() * (all / (all - sum * sum)).powf(count / 2.0)
    };
    for end in found.interval(1) {
        assert!((evidence(end) - 20.0).abs() < 1e-9, "{}", evidence(end));
    }
    let fewest = Estimate::of(&values[..FEWEST_ROUNDS]).unwrap().sequential(true);
    assert!(fewest.interval(10_000).iter().all(|end| end.is_finite()));
}

#[test]
fn verdicts_follow_the_interval_and_one_wild_run_changes_none() {
    for wild in [0.0, 5.0, -5.0] {
        let verdict = |ratio: f64, noise: f64| {
            let log = |round: u32| {
                ratio.ln()
                    + noise * (f64::from(round % 3) - 1.0)
                    + if round == 4 { wild } else { 0.0 }
            };
            Estimate::of(&(0..10).map(log).collect::<Vec<_>>()).unwrap().verdict(1, 0.05)
        };
        assert_eq!([verdict(1.03, 0.005), verdict(1.0, 0.0)], [Verdict::Same; 2]);
        assert_eq!([verdict(1.2, 0.02), verdict(0.8, 0.02)], [Verdict::Higher, Verdict::Lower]);
        assert_eq!(verdict(1.02, 0.2), Verdict::Inconclusive);
    }
    assert!(Estimate::of(&[1.0; 4]).is_none());
}

#[test]
fn it_agrees_with_scipy() {
    let before = [3.1, 2.4, 9.7, 2.9, 3.3, 2.2, 2.8, 3.9, 3.0, 2.6];
    let after = [4.2, 3.1, 5.5, 4.9, 0.3, 3.8, 4.4, 6.1, 3.6, 4.0, 5.2, 4.7];
    let estimate = |values: &[f64]| Estimate::of(values).unwrap();
    for (found, expected) in [
        // ttest_1samp(before[:7], 0).confidence_interval(0.95), and then at 1 - 0.05 / 25.
        (estimate(&before[..7]).interval(1), [1.32818151, 6.21467563]),
        (estimate(&before[..7]).interval(25), [-1.42839810, 8.97125524]),
        // ttest_ind(after, before, equal_var=False, trim=0.1).confidence_interval(0.95)
        (estimate(&after).less(estimate(&before)).interval(1), [0.55838641, 2.12161359]),
    ] {
        assert!(
            found
                .iter()
                .zip(expected)
                .all(|(found, expected): (&f64, f64)| (found - expected).abs() < 1e-6),
            "{found:?}"
        );
    }
}
