//! `forward`.

mod host;

use std::io;
use std::net::Ipv4Addr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncWriteExt, BufReader, copy_buf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use towline_client::wire::endpoint::Attach;

use crate::link::Link;
use crate::lookup::short;
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone};
use crate::target::{self, Target};

/// Connections forwarded at once, which is the sandbox's own limit. Further ones wait.
const CONNECTIONS_MAX: usize = 240;
/// The size of the buffer in each direction.
const PIECE_BYTES: usize = 128 << 10;
/// How long a refused request is read on, so that its sender gets to see the answer.
const LINGER_MAX: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(override_usage = "towline forward [OPTIONS] [ID] <[LOCAL:]PORT>")]
pub struct Args {
    #[arg(help = target::HELP)]
    id: Option<String>,
    /// The port in the sandbox, and before it the one to use here [default: the same, or else any that is free]
    #[arg(value_name = "[LOCAL:]PORT")]
    ports: Option<String>,
    /// Also serve HTTP requests for this host name, besides localhost and 127.0.0.1
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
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

pub async fn forward(Args { id, ports, allow_host }: Args, place: &Place) -> Result<()> {
    let (id, ports) = Target::before_value(id, ports, "the port")?;
    let ports = target::parse(&ports, Ports::from_str)?;
    let allowed: Arc<[String]> = allow_host.iter().map(|name| host::name(name)).collect();
    let listener = listen(ports).await?;
    let link = Link::for_reading(place).await?;
    let attach = Attach::new(id.id(&link.client()).await?);
    // While this is held, the sandbox's parking is put off.
    let _joined = Progress::new("waiting for the sandbox", None).during(link.attach(&attach)).await?;
    print::hint(format!("Forwarding to port {} of {}. Ctrl-C leaves.", ports.inside, short(&attach.id)));
    print::line(&Line::plain(format!("http://{}", listener.local_addr()?)))?;

    let mut carried = JoinSet::new();
    let mut complaint = None;
    loop {
        tokio::select! {
            accepted = listener.accept(), if carried.len() < CONNECTIONS_MAX => {
                let (socket, _) = accepted.context("cannot take a connection")?;
                carried.spawn(carry(socket, link.clone(), attach.clone(), ports.inside, allowed.clone()));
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

/// Gives the reason if the connection was refused, here or inside. An error is for an agent that cannot be joined.
///
/// Each has a WebSocket of its own, so a paused download holds up nothing else, and a restart costs only those that are open.
async fn carry(
    mut socket: TcpStream,
    link: Link,
    attach: Attach,
    port: u16,
    allowed: Arc<[String]>,
) -> Result<Option<String>> {
    if let Err(refusal) = check_user(&socket).await {
        return Ok(Some(format!("{refusal:#}")));
    }
    let container = link.attach(&attach).await?;
    let tunnel = match container.connect(port).await {
        Ok(tunnel) => tunnel,
        Err(error) => return Ok(Some(error.to_string())),
    };
    let _ = socket.set_nodelay(true);
    let (mut from_client, mut to_client) = socket.split();
    let (from_inside, mut to_inside) = tokio::io::split(tunnel);
    // The two directions run side by side from the start, since in some protocols the server speaks first.
    let mut refusal = None;
    let inward = async {
        refusal = host::screen(&mut from_client, &mut to_inside, &allowed).await?;
        if refusal.is_some() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        copy_buf(&mut BufReader::with_capacity(PIECE_BYTES, &mut from_client), &mut to_inside).await?;
        to_inside.shutdown().await
    };
    let outward = async {
        copy_buf(&mut BufReader::with_capacity(PIECE_BYTES, from_inside), &mut to_client).await?;
        to_client.shutdown().await
    };
    // Either end may hang up as it likes.
    let _ = tokio::try_join!(inward, outward);
    if let Some(reason) = &refusal {
        let _ = tokio::time::timeout(LINGER_MAX, forbid(&mut socket, reason)).await;
    }
    Ok(refusal)
}

/// A port on loopback is open to every user of the machine.
async fn check_user(socket: &TcpStream) -> Result<()> {
    let local = socket.local_addr()?;
    let peer = socket.peer_addr()?;
    let user = tokio::task::spawn_blocking(move || towline_server::peer_uid(local, peer)).await?;
    let user = user.context("cannot tell whose it is")?.context("it was closed before its owner could be checked")?;
    ensure!(user == rustix::process::geteuid().as_raw(), "it came from another user of this machine (uid {user})");
    Ok(())
}

async fn forbid(socket: &mut TcpStream, reason: &str) -> io::Result<u64> {
    let body = format!("towline forward: {reason}\n");
    let head =
        "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nX-Content-Type-Options: nosniff\r\nConnection: close";
    socket.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
    socket.shutdown().await?;
    tokio::io::copy(socket, &mut tokio::io::sink()).await
}

#[test]
fn only_ports_can_be_named() {
    assert_eq!(" 8080 : 3000 ".parse(), Ok(Ports { local: Some(8080), inside: 3000 }));
    assert!(["0", "", ":80", "65536", "0.0.0.0:80:80"].iter().all(|text| text.parse::<Ports>().is_err()));
}
