//! The real programs that own a pool in Git. Each has a pool named after it, and one manifest for it on disk.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use disruption_guard_e2e::{Cluster, Pool, Run, tool};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Helm,
    ClientSide,
    ServerSide,
    Forced,
    Replace,
    Flux,
}

impl Owner {
    pub const ALL: [Self; 6] =
        [Self::Helm, Self::ClientSide, Self::ServerSide, Self::Forced, Self::Replace, Self::Flux];

    pub fn pool(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub async fn create(self, cluster: &Cluster, pool: Pool) -> Result<()> {
        if self != Self::Replace {
            return self.write(cluster, pool).await;
        }
        self.commit(cluster, pool)?;
        cluster.kubectl("create -f").arg(self.manifest(cluster)).ok().await.map(drop)
    }

    /// Commits the manifest and applies it.
    pub async fn write(self, cluster: &Cluster, pool: Pool) -> Result<()> {
        self.commit(cluster, pool)?;
        let run = match self {
            Self::Helm => cluster.helm("upgrade --install pools").arg(self.chart(cluster)),
            Self::Flux => self.flux(cluster, "apply").await?,
            _ => self.kubectl(cluster),
        };
        run.ok().await.map(drop)
    }

    /// What the API server would store if the committed manifest were applied again.
    pub async fn dry_run(self, cluster: &Cluster) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(cluster).words("--dry-run=server -o json").ok().await?)?)
    }

    /// Flux's library, which prints `unchanged` when it finds no drift.
    pub async fn flux(self, cluster: &Cluster, verb: &str) -> Result<Run> {
        Ok(Run::new(tool("flux", "flux").await?).arg(verb).arg(cluster.kubeconfig()).arg(self.manifest(cluster)))
    }

    /// This owner's write; for Helm and Flux, the same request under their field managers.
    fn kubectl(self, cluster: &Cluster) -> Run {
        let line = match self {
            Self::Helm => "apply --server-side --field-manager helm",
            Self::ClientSide => "apply",
            Self::ServerSide => "apply --server-side",
            Self::Forced => "apply --server-side --force-conflicts",
            Self::Replace => "replace",
            Self::Flux => "apply --server-side --force-conflicts --field-manager kustomize-controller",
        };
        cluster.kubectl(line).arg("-f").arg(self.manifest(cluster))
    }

    fn commit(self, cluster: &Cluster, pool: Pool) -> Result<()> {
        let chart = self.chart(cluster);
        fs::create_dir_all(chart.join("templates"))?;
        fs::write(
            chart.join("Chart.yaml"),
            json!({"apiVersion": "v2", "name": "pools", "version": "1.0.0"}).to_string(),
        )?;
        // Indented, since Helm would take two closing braces side by side for part of a template.
        Ok(fs::write(self.manifest(cluster), format!("{:#}", Value::from(pool)))?)
    }

    fn chart(self, cluster: &Cluster) -> PathBuf {
        cluster.directory().join("git").join(self.pool())
    }

    fn manifest(self, cluster: &Cluster) -> PathBuf {
        self.chart(cluster).join("templates/pool.yaml")
    }
}
