//! Every name that the product stores in a cluster or reads from one. Ours are a stored format and never change.

/// The release, its namespace and account, its admission objects, its lease, and our field manager.
pub const PRODUCT: &str = "disruption-guard";
pub const WEBHOOK_SECRET: &str = "disruption-guard-webhook";
pub const SETTINGS_KEY: &str = "settings.json";
pub const LEDGER_KEY: &str = "ledger.json";
pub const LEDGER_PREFIX: &str = "pool-";
pub const PDB_SUFFIX: &str = "-guard";
/// The name of the nonexistent pod whose dry-run eviction tests whether the API server reaches the webhook.
pub const PROBE_POD: &str = "disruption-guard-webhook-probe";

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const EVICTION_REQUESTED: &str = "disruptionguard.dev/eviction-requested";
pub const ORIGINAL_DO_NOT_DISRUPT: &str = "disruptionguard.dev/original-do-not-disrupt";
/// On a detached pod, and on the Eviction with which the operator removes one.
pub const SURGE_ENDED: &str = "disruptionguard.dev/surge-ended";
pub const TAKEN_OVER_BY: &str = "disruptionguard.dev/taken-over-by";
/// On a PDB that `blockTimeout` has relaxed. The value is the workload's replica count at that time.
pub const UNBLOCKED_AT_REPLICAS: &str = "disruptionguard.dev/unblocked-at-replicas";
pub const ENFORCE: &str = "disruptionguard.dev/enforce";
pub const GUARD: &str = "disruptionguard.dev/guard";
pub const GUARD_NAMESPACE: &str = "disruptionguard.dev/guard-namespace";
pub const GROUP: &str = "disruptionguard.dev/group";
pub const IGNORE: &str = "disruptionguard.dev/ignore";
pub const MANUAL_ACTIONS: &str = "disruptionguard.dev/orders";
pub const ORIGINAL_HASH: &str = "disruptionguard.dev/original-hash";
pub const PINNED: &str = "disruptionguard.dev/pinned";
pub const PLACEHOLDER: &str = "disruptionguard.dev/placeholder";
pub const DETACHED: &str = "disruptionguard.dev/released";
pub const LAUNCH_AHEAD_FOR: &str = "disruptionguard.dev/stands-in-for";

pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const DISRUPTED: &str = "karpenter.sh/disrupted";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DO_NOT_EVICT: &str = "karpenter.sh/do-not-evict";
pub const TERMINATION_TIMESTAMP: &str = "karpenter.sh/nodeclaim-termination-timestamp";
pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const NODE_POOL_HASH: &str = "karpenter.sh/nodepool-hash";

pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// A short digest for use in names. It is FNV-1a, because the standard hasher may change between builds.
pub fn compute_digest(text: &str) -> String {
    let hash = text
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    format!("{:012x}", hash >> 16)
}

/// `name` if it has at most `max_length` bytes, and otherwise its start followed by its digest.
pub fn truncate_with_digest(name: &str, max_length: usize) -> String {
    if name.len() <= max_length {
        return name.into();
    }
    let start = &name[..name.floor_char_boundary(max_length - 13)];
    format!("{}-{}", start.trim_end_matches(['-', '.']), compute_digest(name))
}

/// The name of the ConfigMap that stores the ledger of `pool`.
pub fn get_ledger_name(pool: &str) -> String {
    format!("{LEDGER_PREFIX}{}", truncate_with_digest(pool, 200))
}
