//! Leads this user's browser to a link that must stay secret.
//!
//! Every user can read a process's arguments, and a browser from snap or Flatpak cannot read private files. So the
//! browser is sent to a port of this command's, which redirects only a connection of the same user.

use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::task::JoinSet;

const BROWSER_WAIT_MAX: Duration = Duration::from_secs(30);

/// A browser sends the cookies of every server on 127.0.0.1.
pub const HEAD_BYTES_MAX: u64 = 256 << 10;

/// Returns when the browser has been redirected.
pub async fn open(link: &str) -> Result<()> {
    let link = Url::parse(link)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    // A page that is open in the same browser cannot guess this.
    let path = format!("/{}", uuid::Uuid::new_v4().simple());
    let mut opener = Command::new("xdg-open");
    opener.arg(format!("http://{}{path}", listener.local_addr()?));
    // In a group of its own, so that Ctrl-C here does not end a browser that it has started.
    opener.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut opener = opener.spawn().context("there is no xdg-open here")?;
    let mut late = std::pin::pin!(tokio::time::sleep(BROWSER_WAIT_MAX));
    let mut visits = JoinSet::new();
    let mut has_exited = false;
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(visits.spawn(redirect(accepted?.0, path.clone(), link.clone()))),
            Some(visit) = visits.join_next() => if matches!(visit, Ok(Ok(true))) {
                return Ok(());
            },
            status = opener.wait(), if !has_exited => {
                if !status?.success() {
                    bail!("xdg-open found no browser");
                }
                has_exited = true;
            }
            () = &mut late => bail!("no browser came"),
        }
    }
}

/// Says whether it gave the link.
async fn redirect(mut stream: TcpStream, path: String, link: Url) -> Result<bool> {
    let mut lines = BufReader::new((&mut stream).take(HEAD_BYTES_MAX)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let local = stream.local_addr()?;
    let peer = stream.peer_addr()?;
    let user = tokio::task::spawn_blocking(move || towline_server::peer_uid(local, peer)).await??;
    let is_wanted = user == Some(rustix::process::geteuid().as_raw()) && request.split(' ').nth(1) == Some(&path);
    let answer = if is_wanted {
        format!("HTTP/1.1 303 See Other\r\nlocation: {link}\r\ncache-control: no-store\r\ncontent-length: 0\r\n\r\n")
    } else {
        "HTTP/1.1 403 Forbidden\r\ncontent-type: text/plain\r\n\r\nOpen the link that `towline` printed.".into()
    };
    stream.write_all(answer.as_bytes()).await?;
    Ok(is_wanted)
}
