//! The port of a background server. Commands would find any, but a bookmark of the console needs the same one again.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use towline_settings::DataFolder;

const FILE: &str = "port";

/// Listens on the port of the last start, or on a new one if that is taken.
pub async fn listen_as_before(folder: &DataFolder) -> Result<TcpListener> {
    let last = std::fs::read_to_string(folder.path().join(FILE)).ok().and_then(|port| port.trim().parse::<u16>().ok());
    if let Some(port) = last {
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Ok(listener) => return Ok(listener),
            Err(error) => tracing::warn!("the console moves from port {port} ({error}): `towline console` opens it"),
        }
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("could not listen on 127.0.0.1")?;
    // A full disk must not keep the server from starting.
    if let Err(error) = folder.write(FILE, &format!("{}\n", listener.local_addr()?.port())) {
        tracing::warn!("the console will move at the next start: {error}");
    }
    Ok(listener)
}
