//! A real Kubernetes control plane with Karpenter, on loopback, one for each scenario.
//!
//! ```no_run
//! use disruption_guard_e2e::{Cluster, Pool, Workload, guard, wait_until};
//! use serde_json::json;
//!
//! # async fn scenario() -> anyhow::Result<()> {
//! let cluster = Cluster::builder().pod_ready(2).start().await?;
//! let mut operator = cluster.start_operator().await?;
//! cluster.apply(Pool::new("default").budgets(json!([]))).await?;
//! cluster.apply(Workload::deployment("shop", "web", 4).cpu("3")).await?;
//! cluster.apply(guard("shop", "shop", json!({"brake": {"within": "1m"}}))).await?;
//! cluster.wait_until_available("shop").await?;
//! cluster.wait_until_condition("shop/shop", "Ready", true).await?;
//!
//! let meter = cluster.start_meter().await?;
//! cluster.trigger_drift("default").await?;
//! wait_until("a node starts to go", 60, async || Ok(!meter.read().list_voluntary().is_empty())).await?;
//! operator.restart().await?;
//! assert_eq!(meter.read().seconds_down(), 0);
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Start a cluster | [`Cluster::start`], or [`Cluster::builder`] for [`Karpenter`], times and chart values |
//! | Describe objects | [`Pool`], [`Workload`], [`guard`], or any `json!` value |
//! | Read and write them, as JSON | [`Cluster::apply`], `get`, `find`, `list`, `patch`, `delete`; typed, [`Cluster::client`] |
//! | Run programs | [`Cluster::kubectl`], `helm`, `cli`; [`Cluster::spawn`] for a server; [`tool`] for a pinned Go program |
//! | Run the operator | [`Cluster::start_operator`], [`Cluster::start_operator_with`], then [`Operator`] |
//! | Get nodes with no Karpenter process | [`Cluster::add_nodes`], [`Cluster::add_claimed_nodes`] |
//! | Make things happen | [`Cluster::trigger_drift`], `scale`, `kill_nodes`, `reclaim_node`, `break_pod`, `restart_api_server` |
//! | Wait | [`wait_until`], [`assert_condition_for`], [`Cluster::wait_until_available`], [`Cluster::wait_until_condition`] |
//! | Measure, without the operator's help | [`Cluster::start_meter`] |
//!
//! Objects are named `namespace/name`, or `name` when they have no namespace. Times are in seconds.
//! Dropping a [`Cluster`], an [`Operator`] or a [`Process`] ends it, and so does any end of this process.

mod cluster;
mod http;
pub mod incidents;
mod manifests;
mod meter;
mod operator;
mod ports;
mod process;
mod proxy;
mod tools;
mod wait;

use std::path::{Path, PathBuf};

pub use cluster::{Builder, Cluster, Karpenter, ZONES, find_condition, get_name, is_ready};
pub use http::http_get;
pub use manifests::{Pool, Workload, guard};
pub use meter::{Disruption, Meter, PodTimeline, Reading, Sample};
pub use operator::{Metrics, Operator, OperatorOptions, get_operator_binary};
pub use ports::Port;
pub use process::{Output, Process, Run};
pub use proxy::TcpProxy;
pub use tools::{build_tools, go, tool};
pub use wait::{PollResult, assert_condition_for, sleep_until, wait_until};

/// The name of the chart's release, its namespace and its service account.
pub const RELEASE: &str = "disruption-guard";

/// The namespace in which the chart has placeholders run.
pub const PLACEHOLDERS: &str = "disruption-guard-headroom";

/// The absolute form of a path from the root of the checkout.
pub fn resolve_checkout_path(path: &str) -> PathBuf {
    let e2e = Path::new(env!("CARGO_MANIFEST_DIR"));
    e2e.parent().unwrap_or(e2e).join(path)
}
