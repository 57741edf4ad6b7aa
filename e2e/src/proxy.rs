//! A TCP relay on loopback that can go silent, as a partitioned network does: nothing is refused and nothing arrives.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub struct TcpProxy {
    pub address: SocketAddr,
    is_partitioned: watch::Sender<bool>,
    _listener: JoinSet<()>,
}

impl TcpProxy {
    pub async fn to(target: SocketAddr) -> Result<Self> {
        Self::between((Ipv4Addr::LOCALHOST, 0).into(), target).await
    }

    /// Dropping it closes every connection, and frees `address` for another.
    pub async fn between(address: SocketAddr, target: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let (address, (is_partitioned, cut)) = (listener.local_addr()?, watch::channel(false));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward_connection(client, target, cut.clone()));
            }
        });
        Ok(Self { address, is_partitioned, _listener: task })
    }

    pub fn partition(&self) {
        self.is_partitioned.send_replace(true);
    }

    /// New connections get through again, and those that went silent are closed.
    pub fn heal(&self) {
        self.is_partitioned.send_replace(false);
    }
}

async fn forward_connection(mut client: TcpStream, target: SocketAddr, mut is_partitioned: watch::Receiver<bool>) {
    let copy = async {
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        copy_bidirectional(&mut client, &mut server).await
    };
    tokio::select! {
        biased;
        _ = is_partitioned.wait_for(|is_partitioned| *is_partitioned) => {}
        _ = copy => return,
    }
    is_partitioned.wait_for(|is_partitioned| !is_partitioned).await.ok();
}
