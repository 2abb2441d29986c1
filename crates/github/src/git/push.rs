//! Reads the commands that open a push, and lets it by only if all of them are for one branch.
//!
//! The grammar is in gitprotocol-pack(5). Whatever falls outside it is refused, as GitHub might read it otherwise.

use futures_util::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt, copy_buf, sink};
use tokio_util::io::StreamReader;

use super::body::Pieces;
use crate::Error;

/// Enough for about nine thousand refs, or twenty thousand ends of a shallow history.
const COMMANDS_BYTES_MAX: usize = 1 << 20;

/// One command, with its ref's name and the client's capabilities.
const LINE_BYTES_MAX: usize = 8 << 10;

const LENGTH_BYTES: usize = 4;
const FLUSH: &[u8] = b"0000";

/// The most that one packet of a side band carries.
const BAND_BYTES_MAX: usize = 65_515;

pub(super) enum Verdict {
    /// The whole request, of which only the commands have been read.
    Pass(Pieces),
    /// A report, which git shows beside each ref.
    Refuse(Vec<u8>),
}

#[derive(Default)]
struct Commands {
    /// As they were sent, with the flush that ends them.
    bytes: Vec<u8>,
    refs: Vec<Vec<u8>>,
    capabilities: Vec<u8>,
}

pub(super) async fn judge(sent: Pieces, branch: &str) -> Result<Verdict, Error> {
    let mut reader = StreamReader::new(sent);
    let commands = Commands::read(&mut reader).await?;
    let own = format!("refs/heads/{branch}");
    if commands.refs.iter().all(|name| name == own.as_bytes()) {
        let (rest, begun) = reader.into_inner_with_chunk();
        let head = stream::iter([commands.bytes.into()].into_iter().chain(begun).map(Ok));
        // With no command, this is git's probe before a large push, and nothing may follow.
        return Ok(Verdict::Pass(if commands.refs.is_empty() {
            head.take(1).boxed()
        } else {
            head.chain(rest).boxed()
        }));
    }
    // Git reads no answer until it has sent its pack.
    copy_buf(&mut reader, &mut sink()).await.map_err(malformed)?;
    let reason = format!("Towline lets this agent push only {branch}: git push origin HEAD:{own}");
    commands.report(&reason).map(Verdict::Refuse).ok_or(Error::Invalid(reason))
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot pass this push on: {cause}"))
}

impl Commands {
    async fn read(reader: &mut (impl AsyncRead + Unpin)) -> Result<Self, Error> {
        let mut commands = Self::default();
        loop {
            let mut digits = [0; LENGTH_BYTES];
            reader.read_exact(&mut digits).await.map_err(malformed)?;
            commands.bytes.extend(digits);
            let length = digits.iter().try_fold(0, |sum, digit| Some(sum * 16 + char::from(*digit).to_digit(16)?));
            let mut line = match length.map(|length| length as usize) {
                Some(0) => return Ok(commands),
                Some(length @ LENGTH_BYTES..=LINE_BYTES_MAX) => vec![0; length - LENGTH_BYTES],
                _ => return Err(malformed("a packet has a wrong length")),
            };
            reader.read_exact(&mut line).await.map_err(malformed)?;
            commands.bytes.extend(&line);
            if commands.bytes.len() > COMMANDS_BYTES_MAX {
                return Err(malformed("it names too many refs"));
            }
            commands.note(&line).ok_or_else(|| malformed("it is signed, or has a line that is not a command"))?;
        }
    }

    fn note(&mut self, line: &[u8]) -> Option<()> {
        let mut halves = line.strip_suffix(b"\n").unwrap_or(line).splitn(2, |byte| *byte == 0);
        let is_id = |word: &[u8]| matches!(word.len(), 40 | 64) && word.iter().all(u8::is_ascii_hexdigit);
        match halves.next()?.split(|byte| *byte == b' ').collect::<Vec<_>>()[..] {
            [b"shallow", id] if is_id(id) => {}
            [old, new, name] if is_id(old) && is_id(new) => self.refs.push(name.into()),
            _ => return None,
        }
        self.capabilities.extend(halves.flat_map(|list| list.iter().chain(b" ")));
        Some(())
    }

    /// Fails every ref for `reason`, if the client has asked for a report.
    fn report(&self, reason: &str) -> Option<Vec<u8>> {
        let has = |wanted: &[u8]| self.capabilities.split(|byte| *byte == b' ').any(|given| given == wanted);
        if !has(b"report-status") && !has(b"report-status-v2") {
            return None;
        }
        let mut report = packet(&[b"unpack ok\n"]);
        report.extend(self.refs.iter().flat_map(|name| packet(&[b"ng ", name, b" ", reason.as_bytes(), b"\n"])));
        report.extend(FLUSH);
        if has(b"side-band-64k") {
            report = report.chunks(BAND_BYTES_MAX).flat_map(|part| packet(&[b"\x01", part])).collect();
            report.extend(FLUSH);
        }
        Some(report)
    }
}

fn packet(parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [format!("{:04x}", LENGTH_BYTES + content.len()).into_bytes(), content].concat()
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::TryStreamExt;

    use super::*;

    fn push(lines: &[&str]) -> Vec<u8> {
        let packets = lines.iter().flat_map(|line| packet(&[line.replace("ID", &"a".repeat(40)).as_bytes()]));
        packets.chain(*b"0000PACK").collect()
    }

    async fn passed(sent: &[u8], piece_bytes: usize) -> Option<Vec<u8>> {
        let pieces: Vec<_> = sent.chunks(piece_bytes).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
        let Ok(Verdict::Pass(whole)) = judge(stream::iter(pieces).boxed(), "own").await else { return None };
        Some(whole.try_collect::<Vec<_>>().await.unwrap().concat())
    }

    #[tokio::test]
    async fn a_push_of_the_branch_passes_unchanged_however_it_is_cut() {
        let sent = push(&["shallow ID\n", "ID ID refs/heads/own\0 report-status\n"]);
        for piece_bytes in 1..=sent.len() {
            assert_eq!(passed(&sent, piece_bytes).await.unwrap(), sent);
        }
        assert_eq!(passed(&[FLUSH, &push(&["ID ID refs/heads/main"])].concat(), 99).await.unwrap(), FLUSH);
    }

    #[tokio::test]
    async fn nothing_else_passes() {
        let own = "ID ID refs/heads/own";
        let names =
            ["heads/main", "heads/own2", "heads/own/x", "heads/OWN", "tags/own", "heads/own\n\n", "heads/own x"];
        let mut pushes = Vec::from(names.map(|name| push(&[own, &format!("ID ID refs/{name}")])));
        pushes.extend([push(&["push-cert\0", own]), push(&["ID ID refs/heads/main\0refs/heads/own"]), push(&[""])]);
        pushes.extend([push(&[own; 11_000]), push(&[own])[..50].into(), Vec::new()]);
        pushes.extend(["0001", "0002", "+000", "ffff"].map(|length| [length.as_bytes(), &push(&[own])].concat()));
        for sent in pushes {
            assert_eq!(passed(&sent, 4096).await, None, "{:.300}", String::from_utf8_lossy(&sent));
        }
    }
}
