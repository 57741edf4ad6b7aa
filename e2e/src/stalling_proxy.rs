//! A plain-HTTP proxy to the API server that stalls selected requests and forwards all others.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::{Cluster, Port, Process, RELEASE, http_get, wait_until};

/// Selects requests by their request line, such as `GET /api/v1/pods?limit=500 HTTP/1.1`.
type RequestFilter = fn(&str) -> bool;

/// Forwards to `kubectl proxy`, which terminates TLS and authenticates as the operator's service account.
pub struct StallingProxy {
    /// A kubeconfig whose server is this proxy.
    pub kubeconfig: PathBuf,
    filter_sender: watch::Sender<Option<RequestFilter>>,
    stalled_count: Arc<AtomicUsize>,
    _listener: JoinSet<()>,
    _upstream: (Process, Port),
}

impl StallingProxy {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let port = Port::reserve()?;
        let upstream_address = port.address();
        let credentials = cluster.create_kubeconfig(&format!("{RELEASE}/{RELEASE}"), cluster.api_server()).await?;
        let command = cluster.kubectl(&format!("proxy --address 127.0.0.1 --port {}", upstream_address.port()));
        let mut upstream = cluster.spawn("kubectl-proxy", command.env("KUBECONFIG", credentials))?;
        upstream.wait_until_serving(async || Ok(http_get(upstream_address, "/version").await?.0 == 200)).await?;

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let kubeconfig = cluster.directory().join("kubeconfig-stalling-proxy");
        let config = json!({
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        });
        std::fs::write(&kubeconfig, config.to_string())?;

        let (filter_sender, filter) = watch::channel(None);
        let stalled_count = Arc::new(AtomicUsize::new(0));
        let (count, mut task) = (Arc::clone(&stalled_count), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let (filter, count) = (filter.clone(), Arc::clone(&count));
                connections.spawn(async move {
                    let mut server = TcpStream::connect(upstream_address).await?;
                    if forward_until_match(&mut client, &mut server, filter).await? {
                        count.fetch_add(1, Ordering::Relaxed);
                        std::future::pending::<()>().await;
                    }
                    anyhow::Ok(())
                });
            }
        });
        Ok(Self { kubeconfig, filter_sender, stalled_count, _listener: task, _upstream: (upstream, port) })
    }

    /// Runs `trigger`, and returns once a connection whose latest request matches `filter` has stalled. That
    /// connection stays open and carries no more data. Later matching requests are forwarded.
    pub async fn stall_request<T>(&self, filter: RequestFilter, trigger: impl Future<Output = Result<T>>) -> Result<T> {
        let initial_count = self.stalled_count.load(Ordering::Relaxed);
        self.filter_sender.send_replace(Some(filter));
        let output = trigger.await?;
        let has_stalled = async || Ok(self.stalled_count.load(Ordering::Relaxed) > initial_count);
        wait_until("a matching request is stalled", 60, has_stalled).await?;
        self.filter_sender.send_replace(None);
        Ok(output)
    }
}

/// Returns true when the client's latest request matches `filter`, or false when either side closes.
async fn forward_until_match(
    client: &mut TcpStream,
    server: &mut TcpStream,
    mut filter: watch::Receiver<Option<RequestFilter>>,
) -> Result<bool> {
    let (mut request, mut response) = (vec![0; 16_384], vec![0; 16_384]);
    let mut request_length = 0;
    loop {
        let request_line = request[..request_length].split(|byte| *byte == b'\r').next().unwrap_or_default();
        if filter.borrow_and_update().is_some_and(|is_match| is_match(&String::from_utf8_lossy(request_line))) {
            return Ok(true);
        }
        tokio::select! {
            length = client.read(&mut request) => {
                request_length = length?;
                if request_length == 0 {
                    return Ok(false);
                }
                server.write_all(&request[..request_length]).await?;
            }
            length = server.read(&mut response) => match length? {
                0 => return Ok(false),
                length => client.write_all(&response[..length]).await?,
            },
            changed = filter.changed() => changed?,
        }
    }
}
