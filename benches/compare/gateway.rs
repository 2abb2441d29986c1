//! A download through the sandbox's proxy and the server's gateway, against one through two `socat` relays.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio_util::task::AbortOnDropHandle;
use towline_testkit::until;

use crate::lab::{self, Lab, Need};
use crate::processes::{FLAT_BYTES_MAX, Growth};
use crate::sampling::Rounds;
use crate::table::{Figure, Line, Target};
use crate::towline::{Towline, shell, shell_run};

pub const SOCAT: Need = Need::Program { name: "socat", package: "socat" };
pub const NEEDS: &[Need] = &[SOCAT, lab::CURL];

const ROUNDS: Rounds = Rounds { warm: 1, kept: 7 };
const PIECE_BYTES: usize = 1 << 20;
const BODY_BYTES: usize = 512 << 20;

/// Its default of 8 KiB would make it an easy baseline.
const SOCAT_BUFFER_BYTES: usize = 64 << 10;

const CURL: &str = "curl --disable --silent --show-error --fail -o /dev/null -w '%{size_download} %{time_total}'";

pub async fn download(lab: &Lab) -> Result<Vec<Line>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let origin = listener.local_addr()?;
    let _origin = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket));
        }
    }));
    let (far, _far) = relay(origin).await?;
    let (near, _near) = relay(far).await?;

    let towline = Towline::start(lab, None, &[("TOWLINE_EGRESS_ALLOW", &origin.to_string())]).await?;
    let container = towline.client.connect().await?.run(&shell_run()).await?;
    shell(&container, "true").await?;
    let growth = Growth::from_now(towline.processes())?;

    let proxied = format!(r#"{CURL} --noproxy '' -x "${{HTTP_PROXY:?}}" http://{origin}/"#);
    let relayed = format!("{CURL} --noproxy '*' http://{near}/");
    let round = async || {
        Ok([
            reported(&shell(&container, &proxied).await?)?,
            reported(&shell(&container, &format!("{proxied} --proxytunnel")).await?)?,
            reported(&lab::output(Command::new("sh").args(["-c", &relayed])).await?)?,
        ])
    };
    let speed = |time: Duration| Figure::BytesPerSecond((BODY_BYTES as f64 / time.as_secs_f64()) as u64);
    let [plain, tunnelled, theirs] = ROUNDS.medians(round).await?.map(speed);
    let line = |measure, ours| Line::ratio(measure, ours, ("two `socat` relays", theirs), Target::AtLeast(0.7));
    Ok(vec![
        line("a download through the gateway, plain HTTP", plain),
        line("a download through the gateway, by `CONNECT`", tunnelled),
        Line::memory("growth of server and proxy in those downloads", growth.bytes()?, FLAT_BYTES_MAX),
    ])
}

/// curl's own time, if the whole body came.
fn reported(output: &str) -> Result<Duration> {
    let mut words = output.split_whitespace();
    ensure!(words.next() == Some(&BODY_BYTES.to_string()), "curl did not get the whole body: {output}");
    Ok(Duration::from_secs_f64(words.next().context("curl told no time")?.parse()?))
}

pub async fn relay(to: SocketAddr) -> Result<(SocketAddr, Child)> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?.local_addr()?;
    let mut socat = Command::new("socat");
    socat.arg(format!("-b{SOCAT_BUFFER_BYTES}"));
    socat
        .arg(format!("TCP-LISTEN:{},bind=127.0.0.1,reuseaddr,fork,nodelay,backlog=64", address.port()))
        .arg(format!("TCP:{to},nodelay"));
    let process = socat.stdin(Stdio::null()).kill_on_drop(true).spawn()?;
    until("socat to listen", async || TcpStream::connect(address).await.ok()).await;
    Ok((address, process))
}

/// Answers any one request with the body.
async fn serve(socket: TcpStream) -> Result<()> {
    let mut lines = BufReader::new(socket).lines();
    while !lines.next_line().await?.context("no request came")?.is_empty() {}
    let mut socket = lines.into_inner();
    let piece = vec![b'x'; PIECE_BYTES];
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {BODY_BYTES}\r\nconnection: close\r\n\r\n");
    socket.write_all(head.as_bytes()).await?;
    for _ in 0..BODY_BYTES / PIECE_BYTES {
        socket.write_all(&piece).await?;
    }
    Ok(())
}
