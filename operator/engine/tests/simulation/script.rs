//! Generates the timed actions of one history. Everything else in it is a reaction to these.

use disruption_guard_crds::{amount::Amount, policy::Bound, spec::Singletons};
use disruption_guard_engine::{cache::Kind, policy::admission::Evictor, storage::Key};

use crate::{
    api::GuardSpec,
    clock::{MINUTE, Seconds},
    cluster::{NAMESPACES, POOLS, WORKLOADS},
    outage::Outage,
    random::Random,
};

/// The longest time for which a watch is behind without reporting it.
pub const MAX_STALL_DURATION: Seconds = 20;

#[derive(Clone, Debug)]
pub enum Action {
    User(UserAction),
    Karpenter(KarpenterAction),
    Outage(Outage, Seconds),
}

#[derive(Clone, Debug)]
pub enum UserAction {
    ApplyGuard {
        namespace: &'static str,
        spec: GuardSpec,
    },
    DeleteGuard {
        namespace: &'static str,
    },
    /// With `has_our_name`, the PDB replaces ours if that exists.
    ApplyPdb {
        workload: Key,
        bound: Bound,
        has_our_name: bool,
    },
    /// Deletes the workload's PDBs, ours included.
    DeletePdbs {
        workload: Key,
    },
    Scale {
        workload: Key,
        replicas: u32,
    },
    BreakNewPods {
        workload: Key,
        duration: Seconds,
    },
    BlockScheduling {
        workload: Key,
        duration: Seconds,
    },
    /// One request for one of the workload's pods.
    Evict {
        workload: Key,
        evictor: Evictor,
    },
    /// `kubectl drain` of a node of the workload, cancelled after `duration`.
    Drain {
        workload: Key,
        duration: Seconds,
    },
    /// The GitOps tool replaces the pool's budgets with `entry_count` entries of `nodes`.
    SyncPool {
        pool: &'static str,
        entry_count: usize,
        nodes: &'static str,
    },
}

#[derive(Clone, Debug)]
pub enum KarpenterAction {
    Drift {
        pool: &'static str,
    },
    Consolidate {
        pool: &'static str,
        node_count: u32,
    },
    ReclaimSpot {
        pool: &'static str,
        node_count: usize,
    },
    /// `kubectl delete node`.
    DeleteNode {
        pool: &'static str,
    },
    /// Karpenter restarts, and abandons its queued commands.
    CancelCommands,
}

/// Returns the actions in order of time. One history in five is a surge race.
pub fn generate_script(random: &mut Random) -> Vec<(Seconds, Action)> {
    let is_race = random.draw_bool(20);
    let mut script = Vec::new();
    for pool in POOLS {
        let nodes = random.choose(&["100%", "100%", "50%"]);
        script.push((0, Action::User(UserAction::SyncPool { pool, entry_count: 1, nodes })));
    }
    for namespace in NAMESPACES {
        let spec = if is_race { DEFAULT_SPEC } else { generate_guard_spec(random, 0) };
        if namespace == NAMESPACES[0] || random.draw_bool(50) {
            script.push((0, Action::User(UserAction::ApplyGuard { namespace, spec })));
        }
    }
    if !is_race && random.draw_bool(5) {
        script.extend(generate_stale_takeover(random));
    }
    let mut time = MINUTE;
    for _ in 0..if is_race { random.draw(15..=40) } else { random.draw(4..=12) } {
        time += if is_race { random.draw(0..=4) } else { random.choose(&[0, 1, 3, 10, 20, 45, 100]) };
        script.push((time, if is_race { generate_race_action(random) } else { generate_action(random, time) }));
    }
    script.sort_by_key(|(time, _)| *time);
    script
}

const DEFAULT_SPEC: GuardSpec = GuardSpec {
    is_enforcing: true,
    singletons: Singletons::Surge,
    has_pdbs: true,
    allowance: Some(Amount::Percent(20)),
    blackout: None,
    has_headroom: false,
    is_invalid: false,
};

/// The leader crashes during a hold, and the standby takes over with a watch that has failed since before the trip.
fn generate_stale_takeover(random: &mut Random) -> [(Seconds, Action); 3] {
    let kind = random.choose(&[Kind::ConfigMap, Kind::ConfigMap, Kind::Guard, Kind::Claim, Kind::Pod, Kind::Pool]);
    let crashes_at = random.draw(90..=220);
    [
        (40, Action::Outage(Outage::WatchFailure { replica: 1, kind }, crashes_at)),
        (45, Action::Karpenter(KarpenterAction::ReclaimSpot { pool: POOLS[0], node_count: 4 })),
        (crashes_at, Action::Outage(Outage::Crash { replica: 0 }, MINUTE)),
    ]
}

/// Evicts the pods of a single replica within seconds of each other, while each replica's pod watch falls behind.
fn generate_race_action(random: &mut Random) -> Action {
    if random.draw_bool(15) {
        let outage = Outage::WatchStall { replica: random.choose(&[0, 1]), kind: Kind::Pod };
        Action::Outage(outage, random.draw(1..=MAX_STALL_DURATION))
    } else {
        let (namespace, name, ..) = WORKLOADS[0];
        Action::User(UserAction::Evict { workload: Key::new(namespace, name), evictor: Evictor::Retrying })
    }
}

fn generate_action(random: &mut Random, now: Seconds) -> Action {
    let pool = POOLS[usize::from(random.draw_bool(20))];
    match random.draw(1..=100) {
        1..=9 => Action::Karpenter(KarpenterAction::Drift { pool }),
        10..=18 => Action::Karpenter(KarpenterAction::Consolidate { pool, node_count: random.choose(&[1, 2, 5]) }),
        19..=26 => Action::Karpenter(KarpenterAction::ReclaimSpot { pool, node_count: random.choose(&[1, 1, 3, 4]) }),
        27..=29 => Action::Karpenter(KarpenterAction::DeleteNode { pool }),
        30..=33 => Action::Karpenter(KarpenterAction::CancelCommands),
        34..=76 => Action::User(generate_user_action(random, pool, now)),
        _ => generate_outage(random, pool),
    }
}

fn generate_user_action(random: &mut Random, pool: &'static str, now: Seconds) -> UserAction {
    let (namespace, name, ..) = random.choose(&WORKLOADS);
    let workload = Key::new(namespace, name);
    match random.draw(1..=100) {
        1..=18 => UserAction::ApplyGuard { namespace, spec: generate_guard_spec(random, now) },
        19..=23 => UserAction::DeleteGuard { namespace },
        24..=37 => {
            let [zero, one] = [0, 1].map(Amount::Count);
            let bound =
                random.choose(&[Bound::MaxUnavailable(one), Bound::MaxUnavailable(zero), Bound::MinAvailable(one)]);
            UserAction::ApplyPdb { workload, bound, has_our_name: random.draw_bool(50) }
        }
        38..=43 => UserAction::DeletePdbs { workload },
        44..=52 => UserAction::Scale { workload, replicas: random.choose(&[0, 1, 2, 4]) },
        53..=58 => UserAction::BreakNewPods { workload, duration: random.choose(&[2, 2, 14]) * MINUTE },
        59..=65 => UserAction::BlockScheduling { workload, duration: 4 * MINUTE },
        66..=73 => UserAction::Evict { workload, evictor: random.choose(&[Evictor::Retrying, Evictor::OneShot]) },
        74..=84 => UserAction::Drain { workload, duration: random.choose(&[1, 20, 90]) },
        _ => UserAction::SyncPool {
            pool,
            entry_count: if random.draw_bool(6) { random.choose(&[48, 49, 50]) } else { random.choose(&[0, 1, 2]) },
            nodes: random.choose(&["0", "1", "3", "10%", "100%"]),
        },
    }
}

fn generate_guard_spec(random: &mut Random, now: Seconds) -> GuardSpec {
    let allowances = [Amount::Count(1), Amount::Count(2), Amount::Count(3), Amount::Percent(20)];
    let blackout_start = now + random.draw(-MINUTE..=4 * MINUTE);
    GuardSpec {
        is_enforcing: random.draw_bool(88),
        singletons: random.choose(&[
            Singletons::Surge,
            Singletons::Surge,
            Singletons::Surge,
            Singletons::Pin,
            Singletons::Allow,
        ]),
        has_pdbs: random.draw_bool(90),
        allowance: random.draw_bool(90).then(|| random.choose(&allowances)),
        blackout: random.draw_bool(20).then(|| (blackout_start, blackout_start + random.draw(MINUTE..=5 * MINUTE))),
        has_headroom: random.draw_bool(8),
        is_invalid: random.draw_bool(6),
    }
}

fn generate_outage(random: &mut Random, pool: &'static str) -> Action {
    let (replica, kind) = (random.choose(&[0, 0, 1]), random.choose(&Kind::ALL));
    let outage = match random.draw(1..=100) {
        1..=22 => Outage::Crash { replica },
        23..=48 => Outage::WatchFailure { replica, kind },
        49..=58 => return Action::Outage(Outage::WatchStall { replica, kind }, random.draw(1..=MAX_STALL_DURATION)),
        59..=70 => Outage::FailingWrites,
        71..=75 => Outage::RejectedPoolWrites,
        76..=84 => Outage::UnreachableWebhook,
        85..=88 => Outage::ClockSkew(random.draw(1..=200)),
        89..=95 => Outage::UnreadableWorkload { namespace: random.choose(&NAMESPACES) },
        _ => Outage::UnreadableLedger { pool },
    };
    Action::Outage(outage, random.choose(&[3, 20, 70, 150]))
}
