//! Loopback ports that no other scenario, in any process, is given while they are held.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use anyhow::{Result, bail};

/// Below the ephemeral range, so that no outgoing connection takes a port while its server restarts.
const PORTS: Range<u16> = 20_000..30_000;

/// A reserved port. It prints as `127.0.0.1:PORT`.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let locks = crate::tools::ensure_cache_directory()?.join("ports");
        fs::create_dir_all(&locks)?;
        for number in (rand::random_range(PORTS)..PORTS.end).chain(PORTS) {
            let lock = File::create(locks.join(number.to_string()))?;
            if lock.try_lock().is_ok() && is_free(number) {
                return Ok(Self { number, _lock: lock });
            }
        }
        bail!("no free port in {PORTS:?}")
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

fn is_free(number: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok()
}

impl std::fmt::Display for Port {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.address().fmt(formatter)
    }
}
