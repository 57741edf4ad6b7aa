//! The operator, as a process beside the cluster. It has the rights of the chart's service account and no others.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use crate::{Cluster, Port, Process, RELEASE, Run, http_get, resolve_checkout_path};

/// `DISRUPTION_GUARD_BIN`, or else the workspace's binary, brought up to date.
pub async fn get_operator_binary() -> Result<PathBuf> {
    static BUILT: OnceCell<PathBuf> = OnceCell::const_new();
    if let Some(path) = std::env::var_os("DISRUPTION_GUARD_BIN").filter(|path| !path.is_empty()) {
        return Ok(resolve_checkout_path("").join(path));
    }
    BUILT.get_or_try_init(build).await.cloned()
}

async fn build() -> Result<PathBuf> {
    let cargo =
        Run::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into())).directory(resolve_checkout_path(""));
    // Build scripts watch these variables, so inheriting ours would rebuild half of the dependencies.
    let inherited = std::env::vars_os()
        .map(|(key, _)| key)
        .filter(|key| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| key.to_string_lossy().starts_with(prefix)));
    let cargo = inherited.fold(cargo, Run::without_env);
    let line = "build --workspace --bin disruption-guard --message-format json-render-diagnostics";
    let messages = cargo.words(line).ok().await?;
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages.find_map(|message| message["executable"].as_str().map(PathBuf::from)).context("cargo built no binary")
}

#[derive(Clone, Debug, Default)]
pub struct OperatorOptions {
    /// Its name in the lease and of its log; by default `operator`. Replicas need different ones.
    pub identity: Option<String>,
    /// Where it finds the API server, so that a scenario can put a TCP proxy in between.
    pub api_server: Option<SocketAddr>,
    /// Where the API server finds the webhooks; by default, at this process.
    pub webhook_url: Option<String>,
    /// Another build of the operator.
    pub binary: Option<PathBuf>,
    pub env: Vec<(String, String)>,
}

impl OperatorOptions {
    pub fn named(identity: &str) -> Self {
        Self { identity: Some(identity.to_owned()), ..Self::default() }
    }
}

/// A running operator. It is also a [`Process`]: `kill`, `terminate`, `until_exit`, `log`.
#[derive(Debug)]
#[must_use = "dropping the operator kills it"]
pub struct Operator {
    process: Process,
    metrics: Port,
    webhook: Port,
}

impl Cluster {
    /// Starts the operator and waits until it is ready.
    pub async fn start_operator(&self) -> Result<Operator> {
        self.start_operator_with(OperatorOptions::default()).await
    }

    pub async fn start_operator_with(&self, options: OperatorOptions) -> Result<Operator> {
        let mut operator = self.spawn_operator(options).await?;
        operator.wait_until_ready().await?;
        Ok(operator)
    }

    /// Starts the operator and does not wait for it.
    pub async fn spawn_operator(&self, options: OperatorOptions) -> Result<Operator> {
        let identity = options.identity.as_deref().unwrap_or("operator");
        let binary = match options.binary {
            Some(binary) => binary,
            None => get_operator_binary().await?,
        };
        let server = options.api_server.unwrap_or(self.api_server());
        let kubeconfig = self.create_kubeconfig(&format!("{RELEASE}/{RELEASE}"), server).await?;
        let (metrics, webhook) = (Port::reserve()?, Port::reserve()?);
        let url = options.webhook_url.unwrap_or_else(|| format!("https://{webhook}"));
        let run = Run::new(binary)
            .words(&format!("run --namespace {RELEASE} --identity {identity} --log-format text"))
            .words(&format!("--metrics-listen {metrics} --webhook-listen {webhook} --webhook-url {url}"))
            .env("KUBECONFIG", kubeconfig)
            .env("NO_COLOR", "1");
        let run = options.env.iter().fold(run, |run, (key, value)| run.env(key, value));
        Ok(Operator { process: self.spawn(identity, run)?, metrics, webhook })
    }
}

impl Operator {
    pub fn metrics_address(&self) -> SocketAddr {
        self.metrics.address()
    }

    pub fn webhook_address(&self) -> SocketAddr {
        self.webhook.address()
    }

    pub async fn wait_until_ready(&mut self) -> Result<()> {
        let address = self.metrics_address();
        self.process.wait_until_serving(async || Ok(http_get(address, "/readyz").await?.0 == 200)).await
    }

    /// Kills it if it still runs, starts it with the same identity and ports, and waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.process.respawn()?;
        self.wait_until_ready().await
    }

    /// Runs it until the set is dropped, and starts it again whenever it gives up its lease, as a kubelet would.
    /// After any other exit it stays down, so that a crash fails the scenario.
    pub fn supervise(mut self) -> JoinSet<Result<()>> {
        let mut task = JoinSet::new();
        task.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if !self.is_running()
                    && self.read_log()?.lines().last().is_some_and(|line| line.contains("lost the lease"))
                {
                    self.respawn()?;
                }
            }
        });
        task
    }

    pub async fn scrape_metrics(&self) -> Result<Metrics> {
        let (status, text) = http_get(self.metrics_address(), "/metrics").await?;
        ensure!(status == 200, "/metrics answered {status}: {text}");
        Ok(Metrics { text })
    }
}

impl Deref for Operator {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Operator {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// One scrape. Names are given without the prefix `disruption_guard_`.
#[derive(Clone, Debug)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The sum of the series that have all of `labels`, if there are any.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let values = self.text.lines().filter_map(|line| {
            let (series, value) = line.strip_prefix("disruption_guard_")?.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(key, value): &(&str, &str)| {
                series.split(['{', ',', '}']).any(|label| label == format!("{key}=\"{value}\""))
            };
            let matches = (series.is_empty() || series.starts_with('{')) && labels.iter().all(has);
            matches.then(|| value.parse::<f64>().ok())?
        });
        values.reduce(|sum, value| sum + value)
    }

    /// [`Metrics::value`] as a whole number, for counters and flags; zero when there is no such series.
    #[expect(clippy::cast_possible_truncation, reason = "counts are small")]
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> i64 {
        self.value(name, labels).unwrap_or_default().round() as i64
    }
}
