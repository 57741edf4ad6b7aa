//! The codes of findings. A code's name never changes, since people silence and alert on it.

use disruption_guard_crds::status::Severity;

macro_rules! codes {
    ($($code:ident $name:literal $severity:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Code {
            $($code,)*
        }

        impl Code {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$code),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => $name,)*
                }
            }

            /// An error causes an outage or blocks drains. A mild case of one may still be reported as a warning.
            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$code => Severity::$severity,)*
                }
            }
        }
    };
}

// In order of urgency, which is the order in which findings of one severity are listed.
codes! {
    GuardInvalid "guard-invalid" Error,
    GuardOverLimit "guard-over-limit" Error,
    WatchFailing "watch-failing" Error,
    ObjectUnreadable "object-unreadable" Error,
    WebhookUnreachable "webhook-unreachable" Error,
    PodsRejected "pods-rejected" Error,
    PoolNotWritable "pool-not-writable" Error,
    PoolReverted "pool-reverted" Error,
    PoolBadSchedule "pool-bad-schedule" Error,
    PoolRemovedField "pool-removed-field" Error,
    PoolUncapped "pool-uncapped" Error,
    PoolAlwaysClosed "pool-always-closed" Error,
    PdbInvalid "pdb-invalid" Error,
    PdbBlocks "pdb-blocks" Error,
    PdbOverlap "pdb-overlap" Error,
    PdbUncountablePods "pdb-uncountable-pods" Error,
    PdbMissing "pdb-missing" Error,
    SingletonUnprotected "singleton-unprotected" Error,
    DrainBypassed "drain-bypassed" Error,
    PinBlocks "pin-blocks" Error,
    WebhookSinglePoint "webhook-single-point" Error,
    GuardOverlap "guard-overlap" Warning,
    GuardMatchesNothing "guard-matches-nothing" Warning,
    ExpiryInBlackout "expiry-in-blackout" Warning,
    HeadroomIneffective "headroom-ineffective" Warning,
    QuotaNoSurgeRoom "quota-no-surge-room" Warning,
    PinDefeated "pin-defeated" Warning,
    PinIneffective "pin-ineffective" Warning,
    NoReadinessGate "no-readiness-gate" Warning,
    FreezeExpired "freeze-expired" Warning,
    PdbTakenOver "pdb-taken-over" Warning,
    PdbTooLoose "pdb-too-loose" Warning,
    PdbMatchesNothing "pdb-matches-nothing" Warning,
    PoolOverlappingSchedule "pool-overlapping-schedule" Warning,
    PoolSlowLaunches "pool-slow-launches" Warning,
    DriftStarved "drift-starved" Warning,
    ExpiryCohort "expiry-cohort" Warning,
    PoolNoFallback "pool-no-fallback" Warning,
    PoolEagerConsolidation "pool-eager-consolidation" Warning,
    HpaFlapping "hpa-flapping" Warning,
    HpaNoStabilization "hpa-no-stabilization" Warning,
    ReplicasOnOneNode "replicas-on-one-node" Warning,
    ReplicasInOneZone "replicas-in-one-zone" Warning,
    SpreadSkewed "spread-skewed" Warning,
    NodeLocalTraffic "node-local-traffic" Warning,
    NoReadinessProbe "no-readiness-probe" Warning,
    NoRequests "no-requests" Warning,
    NoSpread "no-spread" Warning,
    SoftSpreadBlocksConsolidation "soft-spread-blocks-consolidation" Warning,
    NoPrestop "no-prestop" Warning,
    NoStartupProbe "no-startup-probe" Warning,
}

impl Code {
    /// Returns true if the finding reports that a guard's policy is not in force. Such a finding cannot be silenced.
    pub fn is_policy_defeated(self) -> bool {
        matches!(
            self,
            Self::GuardInvalid
                | Self::GuardOverLimit
                | Self::PoolNotWritable
                | Self::PoolReverted
                | Self::WatchFailing
                | Self::ObjectUnreadable
        )
    }
}
