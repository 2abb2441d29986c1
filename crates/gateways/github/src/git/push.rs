//! Reads the commands that open a push, and allows the push only if it updates the agent's branch and nothing else.
//!
//! The grammar is in gitprotocol-pack(5). Whatever falls outside it is refused, as GitHub might read it otherwise.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::body::{self, ByteStream};
use super::packet::{self, FLUSH, LENGTH_BYTES, packet};
use crate::Error;

/// Enough for about nine thousand refs, or twenty thousand ends of a shallow history.
const COMMANDS_BYTES_MAX: usize = 1 << 20;

/// One command, with its ref's name and the client's capabilities.
const LINE_BYTES_MAX: usize = 8 << 10;

/// The most that one packet of a side band carries.
const BAND_BYTES_MAX: usize = 65_515;

pub(super) enum Verdict {
    Pass(Push),
    /// A report, which git shows beside each ref.
    Refuse(Vec<u8>),
}

/// A request of which only the commands have been read.
pub(super) struct Push {
    commands: Commands,
    pack: ByteStream,
}

/// One command. An id of zeros stands for a ref that is not there.
#[derive(Clone)]
pub(super) struct Update {
    pub old: String,
    pub new: String,
    name: Vec<u8>,
}

#[derive(Default)]
struct Commands {
    /// As they were sent, with the flush that ends them.
    bytes: Vec<u8>,
    updates: Vec<Update>,
    capabilities: Vec<u8>,
}

pub(super) async fn check_refs(sent: ByteStream, branch: &str) -> Result<Verdict, Error> {
    let mut reader = StreamReader::new(sent);
    let commands = Commands::read(&mut reader).await?;
    let (rest, begun) = reader.into_inner_with_chunk();
    let push = Push { commands, pack: stream::iter(begun.map(Ok)).chain(rest).boxed() };
    let own = format!("refs/heads/{branch}");
    match &push.commands.updates[..] {
        // This is git's probe before a large push, and nothing may follow.
        [] => Ok(Verdict::Pass(Push { pack: stream::empty().boxed(), ..push })),
        [update] if update.name == own.as_bytes() => Ok(Verdict::Pass(push)),
        _ => {
            let reason = format!("Towline lets this agent push only {branch}: git push origin HEAD:{own}");
            push.refuse(reason).await.map(Verdict::Refuse)
        }
    }
}

impl Push {
    /// `None` for a probe.
    pub fn update(&self) -> Option<Update> {
        self.commands.updates.first().cloned()
    }

    /// The beginning of the pack.
    pub async fn peek(&mut self, bytes_max: usize) -> Result<Bytes, Error> {
        let pack = std::mem::replace(&mut self.pack, stream::empty().boxed());
        let (head, pack) = body::peek(pack, bytes_max).await.map_err(malformed)?;
        self.pack = pack;
        Ok(head)
    }

    pub fn into_stream(self) -> ByteStream {
        stream::iter([Ok(self.commands.bytes.into())]).chain(self.pack).boxed()
    }

    /// The report that fails every ref.
    pub async fn refuse(mut self, reason: String) -> Result<Vec<u8>, Error> {
        // Git reads no answer until it has sent its pack.
        while self.pack.try_next().await.map_err(malformed)?.is_some() {}
        self.commands.report(&reason).ok_or(Error::Invalid(reason))
    }
}

impl Update {
    /// Whether GitHub's `report` says that the ref has been set. The report may be inside the first side band.
    pub fn is_done(&self, report: &[u8]) -> bool {
        let band = packet::all(report).filter_map(|packet| packet.strip_prefix(b"\x01")).collect::<Vec<_>>().concat();
        let done = [b"ok ", &self.name[..]].concat();
        packet::all(report).chain(packet::all(&band)).any(|line| line.trim_ascii_end() == done)
    }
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
            [old, new, name] if is_id(old) && is_id(new) => {
                let [old, new] = [old, new].map(|id| String::from_utf8_lossy(id).to_lowercase());
                self.updates.push(Update { old, new, name: name.into() });
            }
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
        report.extend(
            self.updates.iter().flat_map(|update| packet(&[b"ng ", &update.name, b" ", reason.as_bytes(), b"\n"])),
        );
        report.extend(FLUSH);
        if has(b"side-band-64k") {
            report = report.chunks(BAND_BYTES_MAX).flat_map(|part| packet(&[b"\x01", part])).collect();
            report.extend(FLUSH);
        }
        Some(report)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(lines: &[&str]) -> Vec<u8> {
        let packets = lines.iter().flat_map(|line| packet(&[line.replace("ID", &"a".repeat(40)).as_bytes()]));
        packets.chain(*b"0000PACK").collect()
    }

    async fn passed(sent: &[u8], piece_bytes: usize) -> Option<Vec<u8>> {
        let pieces: Vec<_> = sent.chunks(piece_bytes).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
        let Ok(Verdict::Pass(push)) = check_refs(stream::iter(pieces).boxed(), "own").await else { return None };
        Some(push.into_stream().try_collect::<Vec<_>>().await.unwrap().concat())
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
        pushes.extend([push(&[own; 2]), push(&[own; 11_000]), push(&[own])[..50].into(), Vec::new()]);
        pushes.extend(["0001", "0002", "+000", "ffff"].map(|length| [length.as_bytes(), &push(&[own])].concat()));
        for sent in pushes {
            assert_eq!(passed(&sent, 4096).await, None, "{:.300}", String::from_utf8_lossy(&sent));
        }
    }
}
