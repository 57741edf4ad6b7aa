//! One cluster: its processes, its folder and its place among the clusters that may run at once.
//!
//! Its logs stay in `target/e2e/<scenario>` until that scenario runs again, and a failing test prints the path.

mod control_plane;
mod karpenter;
mod nodes;
mod objects;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use self::control_plane::ControlPlane;
pub use self::nodes::ZONES;
pub(crate) use self::objects::{as_items, as_text};
pub use self::objects::{find_condition, get_name, is_ready};
use crate::process::Group;
use crate::{Process, RELEASE, Run, get_operator_binary, resolve_checkout_path, tool};

static CLUSTER_PERMITS: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = std::env::var("E2E_CLUSTERS").ok().and_then(|limit| limit.parse().ok());
    Semaphore::new(limit.unwrap_or(6).max(1))
});

/// Starting is the costliest part of a cluster's life, and too many starts at once starve the clusters that are up.
static STARTUP_PERMITS: Semaphore = Semaphore::const_new(2);

/// How much of Karpenter a cluster starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Karpenter {
    Absent,
    CrdsOnly,
    Running,
}

/// By default Karpenter runs, the chart is installed with no replicas, nodes take 10 s to launch, and pods take 15 s
/// to turn Ready and 5 s to stop.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    name: String,
    karpenter: Karpenter,
    node_launch: u64,
    pod_ready: u64,
    pod_stop: u64,
    values: Option<Value>,
    api_server_flags: Vec<String>,
}

impl Builder {
    /// The name of its folder; by default, the test's.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub fn karpenter(self, karpenter: Karpenter) -> Self {
        Self { karpenter, ..self }
    }

    pub fn node_launch(self, seconds: u64) -> Self {
        Self { node_launch: seconds, ..self }
    }

    pub fn pod_ready(self, seconds: u64) -> Self {
        Self { pod_ready: seconds, ..self }
    }

    pub fn pod_stop(self, seconds: u64) -> Self {
        Self { pod_stop: seconds, ..self }
    }

    /// Short times all round, for a scenario that is not about them.
    pub fn quick(self) -> Self {
        self.node_launch(1).pod_ready(1).pod_stop(1)
    }

    pub fn values(self, values: Value) -> Self {
        Self { values: Some(values), ..self }
    }

    pub fn without_chart(self) -> Self {
        Self { values: None, ..self }
    }

    /// One more flag for kube-apiserver, which overrides the rig's own.
    pub fn api_server_flag(mut self, flag: &str) -> Self {
        self.api_server_flags.push(flag.to_owned());
        self
    }

    pub async fn start(self) -> Result<Cluster> {
        let (kubectl, helm) = (tool("kubernetes", "kubectl").await?, tool("helm", "helm").await?);
        let cluster_permit = CLUSTER_PERMITS.acquire().await?;
        let _startup_permit = STARTUP_PERMITS.acquire().await?;
        let (directory, directory_lock) = lock_directory(&self.name)?;
        if std::thread::current().name() != Some("main") {
            eprintln!("this cluster's logs are in {}", directory.display());
        }
        let group = Group::new(&directory.join("scratch"))?;
        let control_plane = ControlPlane::start(&group, &directory, &self.api_server_flags).await?;
        let cluster = Cluster {
            controllers: Mutex::default(),
            control_plane,
            group,
            options: self,
            kubectl,
            helm,
            directory,
            _directory_lock: directory_lock,
            _cluster_permit: cluster_permit,
        };
        // CRDs come first, since the garbage collector looks for new kinds only every 30 s.
        if cluster.options.karpenter != Karpenter::Absent {
            cluster.install_karpenter_crds().await?;
        }
        if let Some(values) = &cluster.options.values {
            cluster.install_chart(values.clone()).await?;
        }
        cluster.start_controllers().await?;
        cluster.start_kubelets().await?;
        if cluster.options.karpenter == Karpenter::Running {
            cluster.start_karpenter().await?;
        }
        Ok(cluster)
    }
}

/// An empty folder that no running cluster uses.
fn lock_directory(name: &str) -> Result<(PathBuf, File)> {
    let all = resolve_checkout_path("target/e2e");
    fs::create_dir_all(&all)?;
    let mut directory = all.join(name);
    for number in 2.. {
        let lock = File::create(directory.with_added_extension("lock"))?;
        if lock.try_lock().is_ok() {
            if directory.exists() {
                fs::remove_dir_all(&directory)?;
            }
            fs::create_dir_all(directory.join("scratch"))?;
            return Ok((directory, lock));
        }
        directory = all.join(format!("{name}-{number}"));
    }
    anyhow::bail!("no unlocked directory for cluster {name}")
}

#[must_use = "dropping a cluster ends it"]
pub struct Cluster {
    // Fields drop in this order: the processes, their group, and only then the claims on the folder and the place.
    controllers: Mutex<Vec<Process>>,
    control_plane: ControlPlane,
    group: Group,
    options: Builder,
    kubectl: PathBuf,
    helm: PathBuf,
    directory: PathBuf,
    _directory_lock: File,
    _cluster_permit: SemaphorePermit<'static>,
}

impl Cluster {
    pub fn builder() -> Builder {
        Builder {
            name: std::thread::current().name().unwrap_or("cluster").replace("::", "."),
            karpenter: Karpenter::Running,
            node_launch: 10,
            pod_ready: 15,
            pod_stop: 5,
            values: Some(json!({})),
            api_server_flags: Vec::new(),
        }
    }

    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// The folder of its logs, where a scenario may put files too.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// A client with every right.
    pub fn client(&self) -> kube::Client {
        self.control_plane.client.clone()
    }

    /// The path of a kubeconfig with every right.
    pub fn kubeconfig(&self) -> &Path {
        &self.control_plane.kubeconfig
    }

    pub fn api_server(&self) -> SocketAddr {
        self.control_plane.port.address()
    }

    /// Any program, with `KUBECONFIG` set, run from the root of the checkout.
    pub fn run(&self, program: impl Into<PathBuf>) -> Run {
        Run::new(program).directory(resolve_checkout_path("")).env("KUBECONFIG", self.kubeconfig())
    }

    /// `cluster.kubectl("apply -f -").stdin(object).ok().await?`
    pub fn kubectl(&self, line: &str) -> Run {
        self.run(&self.kubectl)
            .env("KUBECACHEDIR", self.directory.join("scratch/kubectl"))
            .env("KUBERC", "off")
            .words(line)
    }

    pub fn helm(&self, line: &str) -> Run {
        let homes = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"];
        homes
            .iter()
            .fold(self.run(&self.helm), |run, home| run.env(home, self.directory.join("scratch/helm")))
            .words(line)
    }

    /// The `disruption-guard` command, with every right: `cluster.cli("status -o json").await?.ok().await?`
    pub async fn cli(&self, line: &str) -> Result<Run> {
        Ok(self.run(get_operator_binary().await?).env("NO_COLOR", "1").words(line))
    }

    /// Starts a server that ends with the cluster at the latest, and logs to `<name>.log`.
    pub fn spawn(&self, name: &str, run: Run) -> Result<Process> {
        self.group.spawn(run, self.directory.join(format!("{name}.log")))
    }

    /// Installs or upgrades `config/chart`. `replicas` is 0 unless `values` says otherwise.
    pub async fn install_chart(&self, values: Value) -> Result<()> {
        let mut all = json!({"replicas": 0});
        crate::manifests::merge(&mut all, values);
        let line = format!("upgrade --install {RELEASE} config/chart -n {RELEASE} --create-namespace --values -");
        self.helm(&line).stdin(all).ok().await.context("installing the chart")?;
        self.wait_until_established().await
    }

    /// Does a kubelet's part. kube-scheduler, for one, exits if a pod is replaced by its namesake while it cannot watch.
    pub async fn restart_exited_controllers(&self) -> Result<()> {
        for controller in self.controllers.lock().await.iter_mut() {
            if !controller.is_running() {
                controller.respawn()?;
            }
        }
        Ok(())
    }

    /// Runs one of the cluster's own Go programs for as long as the cluster lives. It yields the processor to API
    /// servers and operators, so that a busy machine slows a scenario down and does not cost an operator its lease.
    async fn spawn_controller(&self, name: &str, run: Run) -> Result<()> {
        let process = self.spawn(name, control_plane::tune_gc(run).with_low_priority())?;
        self.controllers.lock().await.push(process);
        Ok(())
    }
}
