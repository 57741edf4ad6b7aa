//! After convergence, a fresh engine with the same objects and `ControllerState` returns no effect.
//!
//! The fresh engine reconciles every key, so an effect of its own shows a change that failed to enqueue a key in the
//! leader, or an index that the leader's cache has failed to update.

use disruption_guard_engine::{
    Batch, Engine, InputEvent,
    cache::{Decoded, Kind},
    effect::{Effect, EffectResult, Priority},
    storage::names,
};
use serde_json::json;

use super::{Check, Reporter, SETTLE_TIMEOUT, Subject};
use crate::{clock::take_snapshot, operator::build_admission_config};

pub fn check_state(subject: Subject, reporter: &mut Reporter) {
    let (_, leader) = subject.leader.expect("a converged cluster has a leader");
    // The middle of the time without writes, so that the leader has reacted to every timer up to then.
    let start = subject.cluster.now() - SETTLE_TIMEOUT / 2;
    let mut engine = Engine::new(names::PRODUCT);
    let objects = Kind::ALL.into_iter().flat_map(|kind| subject.cluster.api.list(kind));
    let objects = objects.map(|event| InputEvent::ObjectUpdated(event.kind, Decoded::clone(&event.decoded)));
    for input in objects.chain([build_admission_config()]) {
        engine.handle_event(input, take_snapshot(start, 0));
    }
    let mut engine = engine.with_state(leader.state().clone());
    engine.handle_event(InputEvent::LeadershipAcquired, take_snapshot(start, 0));

    // Status is reconciled a little over a second after the other keys.
    for now in [start, start + 2].map(|time| take_snapshot(time, 0)) {
        while let Some(Batch { key, effects, .. }) =
            Priority::ALL.into_iter().find_map(|priority| engine.poll_effects(priority, now))
        {
            for effect in effects {
                if !matches!(effect, Effect::ProbeWebhook(_)) {
                    return reporter.fail(Check::FreshEngineHasNoEffects, describe_effect(&engine, &effect));
                }
                engine.handle_event(InputEvent::EffectCompleted(key.clone(), effect, EffectResult::Succeeded(0)), now);
            }
        }
    }
}

fn describe_effect(engine: &Engine, effect: &Effect) -> String {
    let cache = engine.cache();
    let (stored, desired) = match effect {
        Effect::PatchStatus(key, _, status) => (json!(cache.find_guard(key).unwrap().status), json!(status)),
        Effect::WriteLedger(_, Some(ledger)) => (json!(cache.stored_ledgers.get(&ledger.pool)), json!(ledger)),
        Effect::PatchBudgets(patch) => {
            let stored: Vec<_> = patch.pool.list_our_budgets().collect();
            (json!(stored), json!(engine.plans()[&patch.pool.name].entries.budgets))
        }
        _ => return format!("a fresh engine would {effect}"),
    };
    format!("a fresh engine would {effect}: {}", json_patch::diff(&stored, &desired))
}
