//! Which cluster to talk to, and what to tell a person when it cannot be read.

use std::path::PathBuf;

use disruption_guard_engine::{
    Engine, InputEvent,
    cache::{Kind, WatchState},
    time::ClockSnapshot,
};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::Failure;
use crate::api::{self, Cause, Client};

#[derive(Debug, clap::Args)]
pub struct Connection {
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub struct Session {
    pub client: Client,
    /// The namespace of the context.
    pub namespace: String,
    server: String,
}

impl Connection {
    pub async fn open_session(&self) -> Result<Session, Failure> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = if self.context.is_none() && self.kubeconfig.is_none() {
            Config::infer().await.map_err(|error| error.to_string())
        } else {
            let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
            async { Config::from_custom_kubeconfig(file?, &options).await }.await.map_err(|error| error.to_string())
        };
        let config = config.map_err(|error| {
            Failure(format!("found no cluster. Set KUBECONFIG, or choose one of `kubectl config get-contexts` with --context ({error})"))
        })?;
        let (server, namespace) = (config.cluster_url.to_string(), config.default_namespace.clone());
        Ok(Session { client: Client::new(config).map_err(|error| Failure(error.to_string()))?, namespace, server })
    }
}

impl Session {
    /// Lists `kinds`. One in `optional` that is forbidden or not installed is left out, with a line in `notes`.
    pub async fn load_engine(
        &self,
        operator_namespace: &str,
        kinds: &[Kind],
        optional: &[Kind],
        namespace: Option<&str>,
        notes: &mut Vec<String>,
    ) -> Result<Engine, Failure> {
        let (mut engine, failures) = api::watch::load_engine(&self.client, operator_namespace, kinds, namespace).await;
        for (kind, error) in failures {
            if kind == Kind::Guard {
                // Guards that cannot be read count as absent, so that no workload passes `check` on their account.
                engine.handle_event(InputEvent::WatchStateChanged(kind, WatchState::Absent), ClockSnapshot::default());
            }
            match (kind, error.code()) {
                (Kind::Pool | Kind::Claim, Some(404)) => {}
                _ if !optional.contains(&kind) => return Err(self.explain_error(&error)),
                (Kind::Guard, Some(404)) => notes.push(NOT_INSTALLED.into()),
                (Kind::ConfigMap, Some(403)) => {
                    notes.push(format!(
                        "you may not list configmaps in {operator_namespace}, so limits, losses and holds are left out"
                    ));
                }
                (_, Some(403 | 404)) => notes.push(format!("you may not {}, so they are left out", error.operation)),
                _ => return Err(self.explain_error(&error)),
            }
        }
        Ok(engine)
    }

    pub fn explain_error(&self, error: &api::Error) -> Failure {
        let operation = &error.operation;
        Failure(match (&error.cause, error.code()) {
            (_, Some(401)) => format!("{} does not accept your credentials. Log in again", self.server),
            (cause, Some(403)) => format!("you may not {operation}. Ask an administrator for that right: {cause}"),
            (_, Some(404)) if operation.ends_with("disruptionguards") => NOT_INSTALLED.into(),
            (Cause::Response { .. } | Cause::Decode(_) | Cause::Failed(_), _) => error.to_string(),
            (cause, _) => {
                let root = std::iter::successors(Some(cause as &dyn std::error::Error), |cause| cause.source()).last();
                let root = root.map_or_default(ToString::to_string);
                format!(
                    "cannot reach the cluster at {} ({root}). Check the network, or choose another with --context",
                    self.server
                )
            }
        })
    }
}

const NOT_INSTALLED: &str =
    "DisruptionGuard is not installed: the cluster has no CRD disruptionguards.disruptionguard.dev";
