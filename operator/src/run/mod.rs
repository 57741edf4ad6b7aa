//! The operator as a process. Every replica watches and answers webhooks; only the holder of the lease reconciles.

mod admission;
mod executor;
mod probes;
mod watches;

use std::{
    net::{SocketAddr, TcpListener},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use disruption_guard_engine::{
    InputEvent,
    cache::{Kind, WatchState},
    storage::names::PRODUCT,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Notify,
    task::JoinSet,
    time::sleep,
};

use crate::{
    api::{
        Client,
        lease::{self, Election, Role},
    },
    shared::SharedEngine,
};

/// How long admission requests that are under way may take after SIGTERM.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The operator's own namespace, which holds its settings, its lease and its state
    #[arg(long, short, default_value = PRODUCT)]
    pub namespace: String,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub metrics_listen: SocketAddr,
    /// Where to serve the admission webhooks, over TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9443")]
    pub webhook_listen: SocketAddr,
    /// Outside a cluster: points the installed webhooks at this address, such as `https://127.0.0.1:9443`
    #[arg(long, value_name = "URL", value_parser = parse_https_url)]
    pub webhook_url: Option<http::Uri>,
    /// This replica's name in the lease. A restart under the same name takes the lease back at once
    #[arg(long, env = "POD_NAME")]
    pub identity: Option<String>,
}

fn parse_https_url(text: &str) -> Result<http::Uri, &'static str> {
    let url = text.parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("https") && url.host().is_some());
    url.ok_or("write it like https://127.0.0.1:9443")
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not listen on {0}: {1}")]
    Listen(SocketAddr, #[source] std::io::Error),
    #[error("could not listen for signals: {0}")]
    Signals(#[source] std::io::Error),
    #[error("lost the lease, and stopped before another replica could take it")]
    LeaseLost,
    #[error("a task that should run for ever has ended")]
    TaskEnded,
}

/// What the tasks of one process share.
struct Operator {
    client: Client,
    engine: Arc<SharedEngine>,
    options: Options,
    /// The first election is over, and the webhooks are served if the settings call for them.
    has_started: AtomicBool,
    /// Notified after the first election, and on becoming the leader.
    role_changed: Notify,
}

/// Runs until SIGTERM, an uninstall, or the loss of the lease.
pub async fn run(client: Client, options: Options) -> Result<(), Error> {
    let bind = |address| {
        let listener =
            TcpListener::bind(address).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        listener.map_err(|error| Error::Listen(address, error))
    };
    let (probe_listener, webhook_listener) = (bind(options.metrics_listen)?, bind(options.webhook_listen)?);
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let generate_identity = || format!("{PRODUCT}-{}-{}", std::process::id(), jiff::Timestamp::now().as_nanosecond());
    let identity = options.identity.clone().unwrap_or_else(generate_identity);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), identity, namespace = options.namespace, "starting");

    let engine = Arc::new(SharedEngine::new(&options.namespace));
    let operator = Arc::new(Operator {
        client,
        engine,
        options,
        has_started: AtomicBool::new(false),
        role_changed: Notify::new(),
    });
    let mut tasks = JoinSet::new();
    for kind in Kind::ALL {
        operator.engine.handle_event(InputEvent::WatchStateChanged(kind, WatchState::Unlisted));
        tasks.spawn(watches::run_watch(operator.clone(), kind));
    }
    tasks.spawn(probes::serve_probes(operator.clone(), probe_listener));
    let webhook_server = axum_server::Handle::new();
    tasks.spawn(admission::run_webhooks(operator.clone(), webhook_listener, webhook_server.clone()));

    let mut election = Election::new(&operator.client, &operator.options.namespace, &identity);
    tokio::select! {
        result = run_election(&operator, &mut election) => return result,
        _ = tasks.join_next() => return Err(Error::TaskEnded),
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }

    // The executor stopped with `run_election`. An eviction that is being reviewed still gets its response.
    tracing::info!("stopping");
    webhook_server.graceful_shutdown(Some(SHUTDOWN_TIMEOUT));
    if let Err(error) = election.resign().await {
        tracing::warn!(%error, "the lease was not freed, and will expire by itself");
    }
    while webhook_server.connection_count() > 0 {
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Waits for the lease, and executes effects for as long as this process has it.
async fn run_election(operator: &Arc<Operator>, election: &mut Election<'_>) -> Result<(), Error> {
    let mut role = Role::Standby;
    for attempt in 0_u64.. {
        watches::wait_until_settled(operator).await;
        if attempt == 0 {
            admission::read_admission_config(operator).await;
        }
        role = election.try_acquire(operator.is_observe_only()).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "the lease cannot be read");
            Role::Standby
        });
        if role != Role::Standby {
            break;
        } else if attempt == 0 {
            operator.role_changed.notify_one();
        }
        sleep(lease::POLL_INTERVAL).await;
    }
    if role == Role::Leader {
        tracing::info!("leading");
        let leadership = async { JoinSet::from_iter([run_leader(operator.clone())]).join_next().await };
        role = tokio::select! {
            // The first poll of the renewal sets the write deadline, so it precedes the first write.
            biased;
            role = election.renew_lease() => role,
            _ = leadership => return Err(Error::TaskEnded),
        };
    }
    (role == Role::Uninstalled).then(|| tracing::info!("an uninstall has begun; stopping")).ok_or(Error::LeaseLost)
}

/// A task of its own, so that the queue's first keys are allocated on the worker thread's heap, where they are reused.
async fn run_leader(operator: Arc<Operator>) {
    operator.engine.handle_event(InputEvent::LeadershipAcquired);
    operator.role_changed.notify_one();
    executor::spawn_executors(&operator).join_next().await;
}

impl Operator {
    fn is_observe_only(&self) -> bool {
        self.engine.read(|engine| engine.cache().settings.observe_only)
    }
}
