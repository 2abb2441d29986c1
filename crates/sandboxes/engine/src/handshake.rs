//! What the server and a proxy on another engine say to each other before the link: a line of JSON each way.
//!
//! The variables travel here, and so are not among what the engine stores and shows of a container.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use towline_link::Link;
use towline_runtime::{Error, Files, Spec, Started};

use crate::engine::{Duplex, Result};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Where a proxy that has no stream of its engine's waits for the server.
pub const PORT: u16 = 7478;
const ANSWER_BYTES_MAX: u64 = 16 << 10;
/// A peer that has vanished is noticed after four times this.
const KEEP_ALIVE_PERIOD: Duration = Duration::from_secs(15);
const KEEP_ALIVE_PROBES: u32 = 3;

#[derive(Serialize, Deserialize)]
pub struct StartRequest {
    pub version: String,
    pub env: Vec<(String, String)>,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// Whether the sandbox has had a container before.
    pub is_woken: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// See [`Sandbox::last_loss`](towline_runtime::Sandbox::last_loss).
    Ready {
        last_loss: Option<u64>,
    },
    Failed(String),
}

pub async fn perform(stream: Box<dyn Duplex>, spec: &Spec) -> Result<Started> {
    let request = StartRequest {
        version: VERSION.into(),
        env: spec.env.clone(),
        memory_bytes: spec.memory_bytes,
        disk_bytes: spec.disk_bytes,
        is_woken: spec.files == Files::Kept,
    };
    let mut stream = BufReader::new(stream);
    let mut line = String::new();
    let exchange = async {
        let sent = stream.write_all(format!("{}\n", serde_json::to_string(&request)?).as_bytes()).await;
        let sent = sent.and(stream.flush().await);
        // A container that has ended takes nothing, and its own error message is more useful than the failed write.
        (&mut stream).take(ANSWER_BYTES_MAX).read_line(&mut line).await?;
        sent
    };
    let failed =
        |cause: String| Error::Engine(format!("the sandbox's proxy did not come up: {}", cause.escape_debug()));
    exchange.await.map_err(|error: io::Error| failed(error.to_string()))?;
    match serde_json::from_str::<Answer>(&line) {
        Ok(Answer::Ready { last_loss }) => {
            let link = Link::connect_over(stream).await.map_err(|error| failed(error.to_string()))?;
            Ok(Started { link, last_loss })
        }
        Ok(Answer::Failed(cause)) => Err(failed(cause)),
        Err(_) => Err(failed(format!("it ended, saying: {}", line.trim()))),
    }
}

pub fn tune(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEP_ALIVE_PERIOD)?;
    sockopt::set_tcp_keepintvl(&socket, KEEP_ALIVE_PERIOD)?;
    Ok(sockopt::set_tcp_keepcnt(&socket, KEEP_ALIVE_PROBES)?)
}
