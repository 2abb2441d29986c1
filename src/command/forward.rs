//! `forward`.

use std::io;
use std::net::Ipv4Addr;
use std::str::FromStr;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use towline_client::wire::endpoint::Attach;

use crate::link::Link;
use crate::lookup::{Prefix, short};
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone};

/// Carried at once, which is all that a sandbox takes. The next one waits.
const CONNECTIONS_MAX: usize = 240;
/// Of the buffer in each direction.
const PIECE_BYTES: usize = 128 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The agent
    id: Prefix,
    /// The port in the sandbox, and before it the one to use here [default: the same, or else any that is free]
    #[arg(value_name = "[LOCAL:]PORT")]
    ports: Ports,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Ports {
    local: Option<u16>,
    inside: u16,
}

impl FromStr for Ports {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let wrong = "write a port such as 3000, or 8080:3000 to reach it at 8080 on this machine's loopback";
        let port = |text: &str| text.trim().parse::<u16>().map_err(|_| wrong);
        let (local, inside) = text.split_once(':').map_or((None, text), |(local, inside)| (Some(local), inside));
        let ports = Self { local: local.map(port).transpose()?, inside: port(inside)? };
        if ports.inside == 0 { Err(wrong) } else { Ok(ports) }
    }
}

pub async fn forward(Args { id, ports }: Args, place: &Place) -> Result<()> {
    let listener = listen(ports).await?;
    let link = Link::to_look(place).await?;
    let attach = Attach::new(id.id(&link.client()).await?);
    // While this is held, the sandbox's parking is put off.
    let _joined = Progress::new("waiting for the sandbox", None).during(link.attach(&attach)).await?;
    print::hint(format!("Forwarding to port {} of {}. Ctrl-C leaves.", ports.inside, short(&attach.id)));
    print::line(&Line::plain(format!("http://{}", listener.local_addr()?)))?;

    let (mut carried, mut complaint) = (JoinSet::new(), None);
    loop {
        tokio::select! {
            accepted = listener.accept(), if carried.len() < CONNECTIONS_MAX => {
                let (socket, _) = accepted.context("cannot take a connection")?;
                carried.spawn(carry(socket, link.clone(), attach.clone(), ports.inside));
            }
            Some(ended) = carried.join_next() => {
                // A browser tries many times over.
                let refused = ended??;
                if let Some(cause) = refused.as_ref().filter(|_| refused != complaint) {
                    print::note(&Line::of(Tone::Warning, format!("A connection failed: {cause}")));
                }
                complaint = refused;
            }
        }
    }
}

async fn listen(Ports { local, inside }: Ports) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let port = local.unwrap_or(inside);
    let bound = match bind(port).await {
        Err(error)
            if local.is_none()
                && matches!(error.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied) =>
        {
            print::hint(format!("Port {port} is not free here, so another is used."));
            bind(0).await
        }
        bound => bound,
    };
    bound.with_context(|| format!("cannot listen on port {port} (0:{inside} takes any that is free)"))
}

/// Gives the reason if the port refused. An error is for an agent that cannot be joined.
///
/// Each has a WebSocket of its own, so a paused download holds up nothing else, and a restart costs only those that are open.
async fn carry(mut socket: TcpStream, link: Link, attach: Attach, port: u16) -> Result<Option<String>> {
    let container = link.attach(&attach).await?;
    let mut tunnel = match container.connect(port).await {
        Ok(tunnel) => tunnel,
        Err(error) => return Ok(Some(error.to_string())),
    };
    // Either end may hang up as it likes.
    let _ = socket.set_nodelay(true);
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut socket, &mut tunnel, PIECE_BYTES, PIECE_BYTES).await;
    Ok(None)
}

#[test]
fn only_ports_can_be_named() {
    assert_eq!(" 8080 : 3000 ".parse(), Ok(Ports { local: Some(8080), inside: 3000 }));
    assert!(["0", "", ":80", "65536", "0.0.0.0:80:80"].iter().all(|text| text.parse::<Ports>().is_err()));
}
