//! Runs two real engines against a model of a cluster, in seeded random histories, and checks the seven rules.
//!
//! ```text
//! script -> actors (users, Karpenter, Kubernetes) <-> api <-> operator (watches, engines, executor, webhook)
//!                                                      '-> journal -> checks, coverage
//! ```
//!
//! `SIMULATION_SEEDS=417..418 cargo test -p disruption-guard-engine --test simulation satisfies` replays one history.
//! A wider range searches further.
#![cfg(test)]

mod actors;
mod api;
mod checks;
mod clock;
mod cluster;
mod coverage;
mod fault;
mod journal;
mod operator;
mod outage;
mod random;
mod script;
mod simulation;

use std::{collections::BTreeMap, num::NonZero, ops::Range, thread};

use checks::Check;
use coverage::{Situation, list_situations};
use fault::Fault;
use simulation::{History, run_history};
use strum::IntoEnumIterator;

const DEFAULT_SEEDS: Range<u64> = 0..10_000;
/// Each situation occurs in at least this many of the default histories.
const MIN_SITUATION_COUNT: usize = 25;

#[test]
fn satisfies_every_check_in_random_histories() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(DEFAULT_SEEDS, |range| {
        let (start, end) = range.split_once("..").expect("SIMULATION_SEEDS must have the form START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let summaries = map_in_parallel(seeds.clone(), |seed| {
        let History { journal, violations, .. } = run_history(seed, None);
        (seed, list_situations(&journal), violations)
    });

    let mut failed_seeds = BTreeMap::<_, Vec<_>>::new();
    for (seed, _, violations) in &summaries {
        for violation in violations {
            failed_seeds.entry(violation.check).or_default().push(*seed);
        }
    }
    if let Some(seed) = failed_seeds.values().flatten().min() {
        let History { journal, violations, .. } = run_history(*seed, None);
        let violations: Vec<_> = violations.iter().map(ToString::to_string).collect();
        let counts = failed_seeds.iter().map(|(check, seeds)| {
            format!("{check:?} fails for {} seeds, first {:?}", seeds.len(), &seeds[..seeds.len().min(8)])
        });
        panic!("seed {seed}:\n{journal}\n{}\n\n{}", violations.join("\n"), counts.collect::<Vec<_>>().join("\n"));
    }

    for situation in Situation::iter().filter(|_| seeds == DEFAULT_SEEDS) {
        let count = summaries.iter().filter(|(_, situations, _)| situations.contains(&situation)).count();
        println!("{situation:?} occurs in {count} histories");
        assert!(count >= MIN_SITUATION_COUNT, "{situation:?} occurs in only {count} histories");
    }
}

/// The same seeds pass without a fault, so the fault is the cause.
#[test]
fn fails_each_check_when_its_fault_is_injected() {
    let undetected = Check::iter().filter(|check| {
        let fault = Fault::for_check(*check);
        let detection = DEFAULT_SEEDS.map(|seed| run_history(seed, Some(fault))).find_map(|history| {
            Some((history.seed, history.violations.into_iter().find(|violation| violation.check == *check)?))
        });
        detection.inspect(|(seed, violation)| println!("{fault:?}, seed {seed}: {violation}")).is_none()
    });
    assert_eq!(undetected.collect::<Vec<_>>(), [], "these checks did not detect their fault");
}

#[test]
fn repeats_a_history_when_given_its_seed() {
    for seed in 0..50 {
        let [first, second] = [(); 2].map(|()| run_history(seed, None).journal.to_string());
        assert_eq!(first, second, "seed {seed} gives two histories");
    }
}

/// Returns the results in order of seed.
fn map_in_parallel<T: Send>(seeds: Range<u64>, function: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let seeds: Vec<_> = seeds.collect();
    let chunks = seeds.chunks(seeds.len().div_ceil(thread::available_parallelism().map_or(1, NonZero::get)));
    thread::scope(|scope| {
        let function = &function;
        let spawn = |chunk: &'_ [u64]| {
            let chunk = chunk.to_vec();
            scope.spawn(move || chunk.into_iter().map(function).collect::<Vec<_>>())
        };
        let threads: Vec<_> = chunks.map(spawn).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}
