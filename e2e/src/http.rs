//! A minimal HTTP client for plain-text endpoints on loopback.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Returns the status code and the body. The request is HTTP/1.0, so that the body is never chunked.
pub async fn http_get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await?;
        let (head, body) = response.split_once("\r\n\r\n").context("the response has no end of headers")?;
        let status = head.split(' ').nth(1).context("the response has no status")?.parse()?;
        anyhow::Ok((status, body.to_owned()))
    };
    let answer = tokio::time::timeout(Duration::from_secs(30), exchange).await;
    answer.unwrap_or_else(|late| Err(late.into())).with_context(|| format!("GET http://{address}{path}"))
}
