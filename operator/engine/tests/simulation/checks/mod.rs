//! The checks of the seven rules, one module for each, and of the engine's fixed point.
//!
//! They judge by the API server's objects and the journal, and never by the engine's cache or plans. A controller acts
//! after what it reacts to, so most checks allow [`SETTLE_TIMEOUT`] from a change, or from the end of an outage.

mod failed_reads;
mod fixed_point;
mod harm;
mod isolation;
mod liveness;
mod ownership;
mod prevention;
mod reporter;
mod status;

use disruption_guard_engine::Engine;
use reporter::Reporter;
pub use reporter::Violation;
use strum::EnumIter;

use crate::{actors::Users, clock::Seconds, cluster::Cluster, outage::Outage};

/// The engine's longest retry delay of 20 s, plus a watch's lag and a write's latency for each of three steps.
pub const SETTLE_TIMEOUT: Seconds = 30;
/// The engine's timers are monotonic, so it notices a step of the wall clock only after this.
const MAX_TIMER_DURATION: Seconds = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
pub enum Check {
    UserBudgetsAreKept,
    UserPdbsAreKept,
    TakenOverPdbsAreDisowned,
    UnrequestedPdbsAreRemoved,
    EntriesListReasons,

    ZeroBudgetsExpire,
    SurgeTtlsExpire,
    DrainsFinish,
    PoolsReopen,

    PoolsAreCapped,
    LossesArePaced,
    BlackoutsClosePools,
    TripsClosePools,
    WorkloadsHavePdbs,

    StatusIsCurrent,
    StatusMatchesBudgets,
    StatusCountsProtectedWorkloads,
    StatusNamesFailingWatches,
    StatusIsDegradedOnlyWithCause,

    FailedReadsLoosenNoBudget,
    FailedReadsRemoveNothing,
    UnreadableLedgersAreKept,

    OnlyReplacedPodsAreRemoved,
    SingleReplicasStayUp,
    RefusalsTimeOut,
    PdbsDoNotOverlap,

    UnaffectedWorkloadsHavePdbs,
    UnaffectedGuardsStayReady,
    PendingPodsTripOnlyTheirBrake,

    FreshEngineHasNoEffects,
}

/// What the checks may read.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub cluster: &'a Cluster,
    pub users: &'a Users,
    pub leader: Option<(usize, &'a Engine)>,
}

impl Subject<'_> {
    /// The end of the last outage of any namespace.
    pub fn get_cluster_recovery_time(&self) -> Seconds {
        self.cluster.outages.find_last_end(|_| true).max(self.get_clock_recovery_time())
    }

    /// The end of the last outage that may affect the guard of `namespace`. It is in the future during one.
    fn get_recovery_time(&self, namespace: &str) -> Seconds {
        self.cluster.outages.find_last_end(|outage| outage.may_affect(namespace)).max(self.get_clock_recovery_time())
    }

    fn get_clock_recovery_time(&self) -> Seconds {
        let skew_end = self.cluster.outages.find_last_end(|outage| matches!(outage, Outage::ClockSkew(_)));
        if skew_end > 0 { skew_end + MAX_TIMER_DURATION } else { 0 }
    }

    fn is_healthy(&self, namespace: &str) -> bool {
        self.get_recovery_time(namespace) <= self.cluster.now()
    }
}

#[derive(Default)]
pub struct Checker {
    reporter: Reporter,
    checked_record_count: usize,
    prevention: prevention::Checker,
    harm: harm::Checker,
    isolation: isolation::Checker,
}

impl Checker {
    /// Checks the records that this second has added, and the state at its end.
    pub fn check_second(&mut self, subject: Subject) {
        let Self { reporter, prevention, harm, isolation, .. } = self;
        reporter.start_second(subject.cluster.now());
        for (_, record) in &subject.cluster.journal.0[self.checked_record_count..] {
            prevention.check_record(subject, record, reporter);
            failed_reads::check_record(subject, record, reporter);
            harm.check_record(subject, record, reporter);
            isolation.check_record(record, reporter);
        }
        self.checked_record_count = subject.cluster.journal.0.len();
        ownership::check_state(subject, reporter);
        liveness::check_state(subject, reporter);
        prevention.check_state(subject, reporter);
        status::check_state(subject, reporter);
        harm.check_state(subject, reporter);
        isolation.check_state(subject, reporter);
    }

    /// `unfinished_work` is `None` if the cluster has converged.
    pub fn check_convergence(&mut self, subject: Subject, unfinished_work: Option<String>) {
        match unfinished_work {
            Some(work) => liveness::report_unfinished_work(&work, &mut self.reporter),
            None => fixed_point::check_state(subject, &mut self.reporter),
        }
    }

    /// Called when the clock skips time in which the operator could not run.
    pub fn forget_pending_conditions(&mut self) {
        self.reporter.forget_pending_conditions();
    }

    pub fn into_violations(self) -> Vec<Violation> {
        self.reporter.violations
    }
}
