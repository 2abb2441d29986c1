//! Keeps out a web page whose name has been pointed at 127.0.0.1 (DNS rebinding), and lets all that is not HTTP through.
//!
//! A browser uses a connection for one host only, so the first request decides.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The most that is held back of a request's line and headers.
const HEAD_BYTES_MAX: usize = 128 << 10;

#[derive(Debug, PartialEq)]
enum Verdict {
    /// One word so far, which may be a method. It can be passed on, since it asks for nothing yet.
    Word,
    /// A request whose head is not whole.
    Hold,
    Pass,
    Refuse(String),
}

/// Passes on the start of what `client` sends, until it is plain what that is. Gives the reason for a refusal.
pub async fn screen(
    client: &mut (impl AsyncRead + Unpin),
    inside: &mut (impl AsyncWrite + Unpin),
    allowed: &[String],
) -> io::Result<Option<String>> {
    let mut seen = Vec::with_capacity(HEAD_BYTES_MAX);
    let mut passed = 0;
    loop {
        let has_ended = client.read_buf(&mut seen).await? == 0;
        let verdict = judge(&seen, allowed);
        match verdict {
            Verdict::Refuse(reason) => return Ok(Some(reason)),
            Verdict::Hold if seen.len() >= HEAD_BYTES_MAX => {
                return Ok(Some(format!("a request's headers pass {} KiB", HEAD_BYTES_MAX >> 10)));
            }
            Verdict::Hold if has_ended && seen.contains(&b'\n') => return Ok(Some("a request was cut short".into())),
            Verdict::Hold if !has_ended => continue,
            _ => {}
        }
        inside.write_all(&seen[passed..]).await?;
        inside.flush().await?;
        if has_ended || verdict == Verdict::Pass {
            return Ok(None);
        }
        // A page can choose a method of any length, and only its end matters from here on.
        seen.drain(..seen.len().saturating_sub(2));
        passed = seen.len();
    }
}

fn judge(seen: &[u8], allowed: &[String]) -> Verdict {
    let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    let (method, rest) = seen.split_at(seen.iter().take_while(|byte| is_token(byte)).count());
    let mut lines = seen.split_inclusive(|&byte| byte == b'\n').take_while(|line| line.ends_with(b"\n"));
    match (rest, lines.next().map(<[u8]>::trim_ascii_end)) {
        _ if method.is_empty() => return Verdict::Pass,
        ([] | [b' '], _) => return Verdict::Word,
        ([b' ', b'/', ..], None) => return Verdict::Hold,
        ([b' ', ..], Some(line)) if line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0") => {}
        _ => return Verdict::Pass,
    }
    for line in lines.map(String::from_utf8_lossy) {
        if line.trim_end_matches(['\r', '\n']).is_empty() {
            return Verdict::Pass;
        }
        let host = line.split_once(':').filter(|(name, _)| name.trim().eq_ignore_ascii_case("host"));
        if let Some(name) = host.map(|(_, host)| name(host)).filter(|name| !is_local(name) && !allowed.contains(name)) {
            return Verdict::Refuse(format!(
                "a request was for the host {name:?}: if it is yours, add --allow-host with that name"
            ));
        }
    }
    Verdict::Hold
}

/// In lower case, with no port and no final dot.
pub fn name(host: &str) -> String {
    let host = host.trim();
    let with_port = host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|digit| digit.is_ascii_digit()));
    with_port.map_or(host, |(name, _)| name).trim_end_matches('.').to_ascii_lowercase()
}

/// Browsers resolve these names themselves, so no DNS server has a say.
fn is_local(name: &str) -> bool {
    let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
    name == "localhost"
        || name.ends_with(".localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback() || address.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What gets through when `sent` arrives in two pieces, and whether it is refused.
    async fn screened(sent: &str, split: usize) -> (String, bool) {
        let (first, second) = sent.as_bytes().split_at(split);
        let mut client = first.chain(second);
        let mut inside = Vec::new();
        let is_refused = screen(&mut client, &mut inside, &["shop.test".into()]).await.unwrap().is_some();
        if !is_refused {
            client.read_to_end(&mut inside).await.unwrap();
        }
        (String::from_utf8(inside).unwrap(), is_refused)
    }

    #[tokio::test]
    async fn a_foreign_host_is_refused_however_the_request_is_split() {
        let long_method = "M".repeat(HEAD_BYTES_MAX + 9);
        for host in ["evil.example", "localhost.evil.example:80", "127.0.0.1.evil.example", "10.0.0.1", "evillocalhost"]
        {
            let sent = format!("POST /a HTTP/1.1\r\nX-Host: localhost\r\nhOsT: {host}\r\n\r\nbody");
            for split in 0..sent.len() {
                let (passed, is_refused) = screened(&sent, split).await;
                assert!(is_refused && "POST ".starts_with(&passed), "{host} at {split}");
            }
            assert!(screened(&format!("{long_method}{sent}"), 1).await.1);
        }
        assert!(screened(&format!("GET /{long_method} HTTP/1.1\r\nHost: evil.example\r\n\r\n"), 0).await.1);
    }

    #[tokio::test]
    async fn local_hosts_and_other_protocols_pass_unchanged() {
        let hosts = ["127.0.0.1:80", "LocalHost.", "app.localhost:3000", "[::1]", "[::1]:80", "Shop.test:8080"];
        let requests = hosts.map(|host| format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\nHost: body\r\n"));
        let others = ["", "PING", "GET key\r\n", "GET /key\r\nPING\r\n", "\x16\x03\x01", "GET / HTTP/1.0\r\n\r\n"];
        for sent in requests.iter().map(String::as_str).chain(others) {
            for split in 0..=sent.len() {
                assert_eq!(screened(sent, split).await, (sent.into(), false));
            }
        }
        // These wait for an answer, so they must not be held.
        for sent in ["PING", "hello there", "\0\0\0\x08", "SSH-2.0-x\r\n", "PRI * HTTP/2.0\r\n"] {
            assert_ne!(judge(sent.as_bytes(), &[]), Verdict::Hold);
        }
    }
}
