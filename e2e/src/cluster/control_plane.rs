//! etcd, the API server, the controller manager and the scheduler: on loopback, with RBAC on, and tuned so that many
//! fit on a small machine.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tokio::sync::Mutex;

use super::Cluster;
use crate::process::Group;
use crate::tools::select_module;
use crate::{Port, Process, Run, http_get, tool};

/// How long a pod stays on a dead node. A cloud gives it 300 s.
const TOLERATION_SECONDS: u32 = 10;

const CONTROLLERS: &str = "clusterrole-aggregation,cronjob,daemonset,deployment,disruption,garbagecollector,job,\
    namespace,nodelifecycle,persistentvolume-binder,podgc,pv-protection,pvc-protection,replicaset,resourcequota,\
    statefulset,taint-eviction-controller";

pub(super) struct ControlPlane {
    api_server: Mutex<Process>,
    _etcd: Process,
    etcd_ports: [Port; 2],
    pub(super) port: Port,
    pub(super) kubeconfig: PathBuf,
    pub(super) client: kube::Client,
}

/// Trades memory for less garbage collection.
pub(super) fn tune_gc(run: Run) -> Run {
    run.env("GOGC", "200")
}

impl ControlPlane {
    pub(super) async fn start(group: &Group, directory: &Path, flags: &[String]) -> Result<Self> {
        let (port, clients, peers) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let etcd = Run::new(tool("etcd", "server").await?).directory(directory).words(&format!(
            "--data-dir scratch/etcd --unsafe-no-fsync --log-level warn --quota-backend-bytes 8589934592
             --listen-client-urls http://{clients} --advertise-client-urls http://{clients}
             --listen-peer-urls http://{peers} --initial-advertise-peer-urls http://{peers}
             --initial-cluster default=http://{peers}"
        ));
        let mut etcd = group.spawn(tune_gc(etcd), directory.join("etcd.log"))?;
        etcd.wait_until_serving(async || Ok(http_get(clients.address(), "/health").await?.0 == 200)).await?;

        let token = format!("{:032x}", rand::random::<u128>());
        fs::write(directory.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
        write_keys(directory)?;
        let kubeconfig = write_kubeconfig(directory, "kubeconfig", port.address(), &token)?;
        let api_server =
            Run::new(tool(&select_module("kubernetes"), "kube-apiserver").await?).directory(directory).words(&format!(
            "--etcd-servers=http://{clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={}
             --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv
             --authorization-mode=RBAC --service-account-issuer=https://{port}
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
             --service-cluster-ip-range=127.1.0.0/16 --endpoint-reconciler-type=none
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement --disable-admission-plugins=ServiceAccount
             --enable-priority-and-fairness=false --max-mutating-requests-inflight=1000 --profiling=false
             --default-not-ready-toleration-seconds={TOLERATION_SECONDS}
             --default-unreachable-toleration-seconds={TOLERATION_SECONDS}",
            port.address().port()
        ));
        let api_server = group.spawn(tune_gc(api_server.args(flags)), directory.join("kube-apiserver.log"))?;
        let config = Kubeconfig::read_from(&kubeconfig)?;
        let client = kube::Config::from_custom_kubeconfig(config, &KubeConfigOptions::default()).await?.try_into()?;
        let api_server = Mutex::new(api_server);
        let plane = Self { api_server, _etcd: etcd, etcd_ports: [clients, peers], port, kubeconfig, client };
        plane.wait_until_ready().await?;
        Ok(plane)
    }

    async fn wait_until_ready(&self) -> Result<()> {
        let ready =
            async || Ok(self.client.request_text(http::Request::get("/readyz").body(Vec::new())?).await? == "ok");
        self.api_server.lock().await.wait_until_serving(ready).await
    }
}

fn write_keys(directory: &Path) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "e2e authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (server, accounts) = (KeyPair::generate()?, KeyPair::generate()?);
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&server, &authority)?;
    fs::write(directory.join("ca.crt"), authority.pem())?;
    fs::write(directory.join("server.crt"), certificate.pem())?;
    fs::write(directory.join("server.key"), server.serialize_pem())?;
    fs::write(directory.join("accounts.key"), accounts.serialize_pem())?;
    fs::write(directory.join("accounts.pub"), accounts.public_key_pem())?;
    Ok(())
}

fn write_kubeconfig(directory: &Path, name: &str, server: SocketAddr, token: &str) -> Result<PathBuf> {
    let cluster = json!({"server": format!("https://{server}"), "certificate-authority": directory.join("ca.crt")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "e2e",
        "clusters": [{"name": "e2e", "cluster": cluster}],
        "users": [{"name": "e2e", "user": {"token": token}}],
        "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e"}}],
    });
    let path = directory.join(name);
    fs::write(&path, config.to_string())?;
    Ok(path)
}

impl Cluster {
    pub(super) async fn start_controllers(&self) -> Result<()> {
        let start = async |program: &str, flags: &str| {
            let run =
                self.run(tool(&select_module("kubernetes"), program).await?).arg("--kubeconfig").arg(self.kubeconfig());
            let shared = "--leader-elect=false --secure-port=0 --kube-api-qps=1000 --kube-api-burst=2000";
            self.spawn_controller(program, run.words(shared).words(flags)).await
        };
        // Nodes send no heartbeats, which saves their cost: one is Ready until a scenario kills it.
        let flags = format!(
            "--controllers={CONTROLLERS} --node-monitor-grace-period=240h --node-startup-grace-period=240h
             --node-monitor-period=2s --node-eviction-rate=100 --secondary-node-eviction-rate=100
             --large-cluster-size-threshold=0"
        );
        start("kube-controller-manager", &flags).await?;
        start("kube-scheduler", "").await
    }

    /// A kubeconfig for the service account `namespace/name`, which reaches the API server at `server`.
    pub async fn create_kubeconfig(&self, account: &str, server: SocketAddr) -> Result<PathBuf> {
        let (namespace, name) = account.split_once('/').context("a service account is named namespace/name")?;
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"))
            .header("content-type", "application/json")
            .body(request.to_string().into_bytes())?;
        let answer: serde_json::Value = self.client().request(request).await.context("requesting a token")?;
        let file = format!("kubeconfig-{name}-{:08x}", rand::random::<u32>());
        write_kubeconfig(&self.directory, &file, server, super::as_text(&answer["status"]["token"]))
    }

    /// SIGKILL. etcd keeps its data.
    pub async fn stop_api_server(&self) {
        self.control_plane.api_server.lock().await.kill();
    }

    /// Kills the API server if it still runs, starts it again and waits until it is ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.control_plane.api_server.lock().await.respawn()?;
        self.control_plane.wait_until_ready().await
    }

    /// Where etcd serves its clients, for a scenario that compacts its history.
    pub fn etcd(&self) -> SocketAddr {
        self.control_plane.etcd_ports[0].address()
    }
}
