//! Rule 3: prevent, then react.
//!
//! A guard is *established* on a pool once its pods have run there for `SETTLE_TIMEOUT` with no outage and no edit.
//! From then on its limits must be on the pool at every instant, through any crash, failed write or failed watch.

use std::collections::BTreeMap;

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::storage::{Key, Name};

use super::{Check, Reporter, SETTLE_TIMEOUT, Subject};
use crate::{
    api::{Guard, HOLD_DURATION, PACING_PERIOD, Pool, Stored, Workload, count_items},
    clock::Seconds,
    journal::Record,
    outage::Outage,
};

#[derive(Default)]
pub struct Checker {
    pools: BTreeMap<Name, PoolHistory>,
    /// By guard and pool.
    tenancies: BTreeMap<(Key, Name), Tenancy>,
}

#[derive(Default)]
struct PoolHistory {
    losses: Vec<Loss>,
    /// An upper bound on the size of which `brake.nodes` is a percentage.
    max_claim_count: u32,
    reverted_at: Seconds,
}

struct Loss {
    node: Name,
    time: Seconds,
    is_voluntary: bool,
}

/// An uninterrupted time in which an enforcing guard has had pods on a pool.
struct Tenancy {
    since: Seconds,
    is_established: bool,
    /// The end of the hold that a trip has required.
    closed_until: Option<Seconds>,
}

impl Checker {
    pub fn check_record(&mut self, subject: Subject, record: &Record, reporter: &mut Reporter) {
        let now = subject.cluster.now();
        match record {
            Record::EntriesReverted { pool } => self.pools.entry(pool.clone()).or_default().reverted_at = now,
            Record::DisruptionCancelled { node } => {
                self.pools.values_mut().for_each(|pool| pool.losses.retain(|loss| loss.node != *node));
            }
            Record::NodeLost { pool, node, reason } => {
                let loss = Loss { node: node.clone(), time: now, is_voluntary: reason.is_some() };
                self.pools.entry(pool.clone()).or_default().losses.push(loss);
                if let Some(reason) = reason {
                    self.check_pacing(subject, pool, *reason, reporter);
                }
            }
            _ => {}
        }
    }

    /// Pacing needs a write between a node's last eviction and its removal. So it holds only if the operator reacts
    /// within a pod's grace period, which it does unless there has been an outage in the period.
    fn check_pacing(&self, subject: Subject, pool: &Name, reason: Reason, reporter: &mut Reporter) {
        let (now, api, history) = (subject.cluster.now(), &subject.cluster.api, &self.pools[pool]);
        // A drift keeps a minimum share of an allowance that involuntary losses have used.
        let counts = |loss: &&Loss| now - loss.time < PACING_PERIOD && (loss.is_voluntary || reason != Reason::Drifted);
        let losses = history.losses.iter().filter(counts);
        let (first, loss_count) = (losses.clone().next().map_or(now, |loss| loss.time), count_items(losses));
        for ((key, _), tenancy) in self.tenancies.iter().filter(|((_, other), _)| other == pool) {
            let Some(guard) = api.guards.get(key) else { continue };
            let changes =
                [tenancy.since, guard.spec_changed_at, history.reverted_at, subject.get_recovery_time(&key.namespace)];
            let is_settled = changes.iter().all(|time| time + SETTLE_TIMEOUT <= first);
            let allowance = guard.spec.allowance.map_or(u32::MAX, |nodes| nodes.resolve(history.max_claim_count));
            let has_room = !api.pools.iter().any(|stored| stored.key.name == *pool && stored.is_nearly_full());
            if is_settled && has_room && loss_count > allowance {
                let message =
                    format!("pool {pool} lost {loss_count} nodes in one period, and {key} allows {allowance}");
                reporter.fail(Check::LossesArePaced, message);
            }
        }
    }

    pub fn check_state(&mut self, subject: Subject, reporter: &mut Reporter) {
        let api = &subject.cluster.api;
        for pool in api.pools.iter() {
            let history = self.pools.entry(pool.key.name.clone()).or_default();
            history.max_claim_count = history.max_claim_count.max(count_items(api.list_claims_of(&pool.key)));
        }
        let mut previous = std::mem::take(&mut self.tenancies);
        for guard in api.guards.iter().filter(|guard| guard.spec.is_enforcing) {
            for pool in api.pools.iter().filter(|pool| !pool.is_nearly_full() && has_pods_on(subject, guard, pool)) {
                let (key, history) = ((guard.key.clone(), pool.key.name.clone()), &self.pools[&pool.key.name]);
                let tenancy = previous.remove(&key);
                let tenancy = tenancy.filter(|tenancy| guard.spec_changed_at.max(history.reverted_at) <= tenancy.since);
                let since = subject.cluster.now();
                let mut tenancy = tenancy.unwrap_or(Tenancy { since, is_established: false, closed_until: None });
                tenancy.update(subject, guard, history);
                tenancy.check_limits(subject, guard, pool, history, reporter);
                self.tenancies.insert(key, tenancy);
            }
        }
        for workload in api.workloads.iter().filter(|workload| lacks_pdb(subject, workload)) {
            reporter.fail_if_persistent(Check::WorkloadsHavePdbs, format!("workload {} has no PDB", workload.key));
        }
    }
}

impl Tenancy {
    fn update(&mut self, subject: Subject, guard: &Stored<Guard>, history: &PoolHistory) {
        let now = subject.cluster.now();
        // A standby whose watch has failed knows that it is behind, so it must not loosen anything when it takes over.
        let is_standby = |replica| subject.leader.is_some_and(|(leader, _)| leader != replica);
        let recovered_at = subject.cluster.outages.find_last_end(|outage| {
            outage.may_affect(&guard.key.namespace)
                && !matches!(outage, Outage::WatchFailure { replica, .. } if is_standby(replica))
        });
        let settled_at = self.since.max(recovered_at).max(subject.get_clock_recovery_time()) + SETTLE_TIMEOUT;
        self.is_established |= settled_at <= now;

        // Losses before the end of an earlier hold do not trip the brake, so only a history's first trip is certain.
        let Some(allowance) = guard.spec.allowance.filter(|_| self.closed_until.is_none()) else { return };
        let max_loss_count = allowance.resolve(history.max_claim_count).max(2) as usize;
        let mut involuntary = history.losses.iter().filter(|loss| !loss.is_voluntary).map(|loss| loss.time);
        if let Some((first, last)) = involuntary.clone().next().zip(involuntary.nth(max_loss_count))
            && settled_at <= first
            && last - first < PACING_PERIOD - SETTLE_TIMEOUT
            && last + SETTLE_TIMEOUT <= now
            && !subject.cluster.api.workloads.iter().any(|workload| workload.unschedulable_until > 0)
        {
            self.closed_until = Some(first + HOLD_DURATION);
        }
    }

    fn check_limits(
        &self,
        subject: Subject,
        guard: &Stored<Guard>,
        pool: &Stored<Pool>,
        history: &PoolHistory,
        reporter: &mut Reporter,
    ) {
        let Subject { cluster, .. } = subject;
        let (now, node_count) = (cluster.now(), cluster.api.count_nodes(&pool.key));
        let allowed = [Reason::Drifted, Reason::Underutilized]
            .map(|reason| pool.count_allowed_disruptions(reason, node_count, now));
        let mut require = |check, is_required: bool, limit: u32| {
            if self.is_established && is_required && allowed.iter().any(|allowed| *allowed > limit) {
                reporter.fail(
                    check,
                    format!("pool {} allows {allowed:?} nodes, and {} allows {limit}", pool.key, guard.key),
                );
            }
        };
        require(
            Check::PoolsAreCapped,
            true,
            guard.spec.allowance.map_or(u32::MAX, |nodes| nodes.resolve(history.max_claim_count)),
        );
        require(
            Check::BlackoutsClosePools,
            guard.spec.blackout.is_some_and(|(start, end)| (start..end).contains(&now)),
            0,
        );
        // A hold is stored only in its ledger, which the end of that outage deletes.
        let is_ledger_intact =
            cluster.outages.find_last_end(|outage| matches!(outage, Outage::UnreadableLedger { .. })) == 0;
        require(Check::TripsClosePools, is_ledger_intact && self.closed_until.is_some_and(|end| now < end), 0);
    }
}

fn has_pods_on(subject: Subject, guard: &Stored<Guard>, pool: &Stored<Pool>) -> bool {
    let api = &subject.cluster.api;
    let workloads = api.workloads.iter().filter(|workload| workload.key.namespace == guard.key.namespace);
    workloads
        .filter(|workload| workload.pool == pool.key.name)
        .any(|workload| api.list_pods_of(&workload.key).any(|pod| pod.is_active() && pod.node.is_some()))
}

/// Returns true if a guard asks for a PDB for `workload`, no outage excuses it, and there is none.
pub fn lacks_pdb(subject: Subject, workload: &Stored<Workload>) -> bool {
    let (api, namespace) = (&subject.cluster.api, &workload.key.namespace);
    api.list_pdbs_of(&workload.key).next().is_none()
        && api.find_guard(namespace).is_some_and(|guard| guard.spec.is_enforcing && guard.spec.has_pdbs)
        && subject.is_healthy(namespace)
}
