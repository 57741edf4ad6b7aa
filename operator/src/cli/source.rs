//! Where a reading command gets its input: files, or the current cluster. It never writes.

use std::path::PathBuf;

use disruption_guard_engine::{
    Engine,
    cache::{ClusterCache, Kind, Pool},
    time::Timestamp,
};
use jiff::tz::TimeZone;

use super::{
    Connection, Failure, Format,
    connection::Session,
    extras::Extras,
    files::{self, Provenance},
    times::TimeArgument,
};
use crate::cli::times::read_clock;

#[derive(Debug, clap::Args)]
pub struct Source {
    /// Read these files or directories instead of a cluster; - is standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1.., conflicts_with_all = ["context", "kubeconfig"])]
    files: Vec<PathBuf>,
    /// On a cluster, show only this namespace. In files, the namespace of objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    /// What to print
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    pub output: Format,
    /// With files, take this for the time, like 2027-11-25T09:00Z [default: now]
    #[arg(long, value_name = "TIME", requires = "files", value_parser = TimeArgument::parse)]
    at: Option<TimeArgument>,
    /// Where the operator is installed
    #[arg(long, value_name = "NAMESPACE", default_value = disruption_guard_engine::storage::names::PRODUCT)]
    operator_namespace: String,
    #[command(flatten)]
    connection: Connection,
}

/// What a command reads.
#[derive(Clone, Copy, Default)]
pub struct InputSpec {
    pub kinds: &'static [Kind],
    pub extras: &'static [&'static str],
    /// With `-n` it needs no other namespace, so a tenant's rights are enough.
    pub is_namespace_scoped: bool,
    /// Treat even a cluster dump as manifests, in which every guard reaches every pool.
    pub ignores_placement: bool,
}

pub struct Input {
    pub engine: Engine,
    pub extras: Extras,
    pub provenance: Provenance,
    /// What could not be read, or was left out.
    pub notes: Vec<String>,
}

/// The kinds without which a command still has a useful result.
const OPTIONAL_KINDS: [Kind; 5] = [Kind::ConfigMap, Kind::Guard, Kind::Autoscaler, Kind::Quota, Kind::Service];
const NO_KARPENTER: &str = "Karpenter is not installed: the cluster has no CRD nodepools.karpenter.sh at version v1";

impl Source {
    pub fn get_time(&self) -> Timestamp {
        self.at.as_ref().map_or_else(read_clock, |at| at.to_timestamp(&TimeZone::UTC))
    }

    pub fn is_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn includes_namespace(&self, namespace: &str) -> bool {
        self.is_files() || self.namespace.as_ref().is_none_or(|selected| selected == namespace)
    }

    /// With `-n`, true only if that namespace has a pod on `pool`.
    pub fn includes_pool(&self, cache: &ClusterCache, pool: &Pool) -> bool {
        let nodes = cache.list_claims_of(&pool.name).filter_map(|claim| claim.node.as_ref());
        let mut pods = nodes.flat_map(|node| cache.list_pods_on(node));
        self.includes_namespace("") || pods.any(|pod| pod.is_evictable() && self.includes_namespace(&pod.key.namespace))
    }

    pub async fn read_input(&self, spec: InputSpec) -> Result<Input, Failure> {
        if !self.is_files() {
            return self.read_cluster(&self.open_session().await?, spec).await;
        }
        let default_namespace = self.namespace.as_deref().unwrap_or("default");
        let mut cache = ClusterCache::new(&self.operator_namespace);
        let (extras, provenance, notes) = files::load(&self.files, default_namespace, &mut cache, self.get_time())?;
        cache.is_from_manifests |= spec.ignores_placement;
        Ok(Input::new(Engine::from_cache(cache), extras, provenance, notes, self.get_time()))
    }

    pub async fn open_session(&self) -> Result<Session, Failure> {
        self.connection.open_session().await
    }

    pub async fn read_cluster(&self, session: &Session, spec: InputSpec) -> Result<Input, Failure> {
        let namespace = self.namespace.as_deref().filter(|_| spec.is_namespace_scoped);
        let mut optional = OPTIONAL_KINDS.to_vec();
        optional.extend([Kind::Node, Kind::Claim, Kind::Pool].into_iter().filter(|_| namespace.is_some()));
        let (mut notes, mut extra_notes) = (Vec::new(), Vec::new());
        let (engine, extras) = tokio::join!(
            session.load_engine(&self.operator_namespace, spec.kinds, &optional, namespace, &mut notes),
            Extras::list(session, spec.extras, &self.operator_namespace, &mut extra_notes)
        );
        let (engine, extras) = (engine?, extras?);
        notes.extend(extra_notes);
        if let Some(namespace) = self.namespace.as_deref().filter(|name| !engine.cache().namespaces.contains_key(*name))
        {
            notes.push(format!("nothing runs in the namespace {namespace}"));
        }
        notes.extend(engine.cache().is_karpenter_absent.then(|| NO_KARPENTER.into()));
        Ok(Input::new(engine, extras, Provenance::default(), notes, self.get_time()))
    }
}

impl Input {
    fn new(mut engine: Engine, mut extras: Extras, provenance: Provenance, notes: Vec<String>, now: Timestamp) -> Self {
        engine.apply_hold_releases(now);
        let admission = engine.admission_mut();
        admission.pod_webhooks = std::mem::take(&mut extras.webhooks);
        admission.namespace_labels = std::mem::take(&mut extras.namespace_labels);
        // With no operator running, a guard's status says only what was so.
        admission.is_reachable = extras.lease_expires_at.filter(|expiry| *expiry <= now).map(|_| false);
        Self { engine, extras, provenance, notes }
    }

    /// The cache is not freed, since the process is about to end and freeing a large one is slow.
    pub fn into_notes(mut self) -> Vec<String> {
        let notes = std::mem::take(&mut self.notes);
        std::mem::forget(self);
        notes
    }
}

pub fn require_pools(cache: &ClusterCache) -> Result<(), Failure> {
    match (cache.pools.is_empty(), cache.is_karpenter_absent) {
        (false, _) => Ok(()),
        (true, true) => Err(Failure(NO_KARPENTER.into())),
        (true, false) => Err(Failure("found no NodePool".into())),
    }
}
