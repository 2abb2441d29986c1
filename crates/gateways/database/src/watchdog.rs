//! Relays a session, and ends it when the database owes an answer and stays silent.
//!
//! Keepalives are not enough: a pooler or a balancer on the way acknowledges packets for a database that has gone.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, split};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};

use crate::login::Session;
use crate::stream::{HEADER_BYTES, copy};
use crate::{Error, startup};

const QUERY: u8 = b'Q';
const SYNC: u8 = b'S';
const READY_FOR_QUERY: u8 = b'Z';

/// Finds where messages begin in one direction's bytes.
#[derive(Default)]
struct Framing {
    header: Vec<u8>,
    body_bytes_left: usize,
}

impl Framing {
    fn feed(&mut self, mut bytes: &[u8], mut on_message: impl FnMut(u8)) {
        loop {
            let skipped = self.body_bytes_left.min(bytes.len());
            self.body_bytes_left -= skipped;
            let rest = &bytes[skipped..];
            let (taken, rest) = rest.split_at(rest.len().min(HEADER_BYTES - self.header.len()));
            self.header.extend(taken);
            let Ok([kind, length @ ..]) = <[u8; HEADER_BYTES]>::try_from(&self.header[..]) else { return };
            self.header.clear();
            self.body_bytes_left = (u32::from_be_bytes(length) as usize).saturating_sub(length.len());
            on_message(kind);
            bytes = rest;
        }
    }

    fn is_between_messages(&self) -> bool {
        self.header.is_empty() && self.body_bytes_left == 0
    }
}

struct Progress {
    requests: Framing,
    answers: Framing,
    /// Each Query and each Sync is answered by one ReadyForQuery.
    unanswered: usize,
    /// Whether a request has begun whose Sync is still to come.
    is_unsynced: bool,
    last_progress: Instant,
}

impl Progress {
    fn note_request(&mut self, bytes: &[u8]) {
        self.last_progress = Instant::now();
        self.requests.feed(bytes, |kind| {
            self.is_unsynced = !matches!(kind, QUERY | SYNC);
            self.unanswered += usize::from(!self.is_unsynced);
        });
    }

    fn note_answer(&mut self, bytes: &[u8]) {
        self.last_progress = Instant::now();
        self.answers.feed(bytes, |kind| {
            self.unanswered = self.unanswered.saturating_sub(usize::from(kind == READY_FOR_QUERY));
        });
    }

    fn waiting_since(&self) -> Option<Instant> {
        (self.unanswered > 0 || self.is_unsynced).then_some(self.last_progress)
    }
}

fn lock(progress: &Mutex<Progress>) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns when either side closes, or after `silence_max` without a byte while an answer is due.
pub async fn relay(client: &mut TcpStream, session: Session, silence_max: Duration) {
    let progress = Mutex::new(Progress {
        requests: Framing::default(),
        answers: Framing::default(),
        unanswered: 0,
        is_unsynced: false,
        last_progress: Instant::now(),
    });
    let (from_client, to_client) = client.split();
    let (from_database, to_database) = split(session.stream);
    let from_database = AsyncReadExt::chain(session.greeting.as_slice(), from_database);
    tokio::select! {
        // If this process was suspended, bytes that arrived meanwhile are read before the timeout is checked.
        biased;
        _ = copy(from_database, to_client, |bytes| lock(&progress).note_answer(bytes)) => return,
        _ = copy(from_client, to_database, |bytes| lock(&progress).note_request(bytes)) => return,
        () = silence(&progress, silence_max) => {}
    }
    let can_be_told = lock(&progress).answers.is_between_messages();
    if can_be_told {
        let cause = io::Error::new(io::ErrorKind::TimedOut, format!("no answer came for {silence_max:?}"));
        startup::refuse(client, &Error::Lost(cause)).await;
    }
}

async fn silence(progress: &Mutex<Progress>, limit: Duration) {
    loop {
        let since = lock(progress).waiting_since();
        if since.is_some_and(|since| since.elapsed() >= limit) {
            return;
        }
        sleep_until(since.unwrap_or_else(Instant::now) + limit).await;
    }
}

#[cfg(test)]
mod tests {
    use super::Framing;

    #[test]
    fn messages_are_found_however_the_bytes_are_split() {
        let bytes = b"D\0\0\0\x09Z\0\0\0\x05S\0\0\0\x04Z\0\0\0\x05I";
        for size in 1..=bytes.len() {
            let mut framing = Framing::default();
            let mut kinds = Vec::new();
            bytes.chunks(size).for_each(|piece| framing.feed(piece, |kind| kinds.push(kind)));
            assert_eq!(kinds, b"DSZ");
            assert!(framing.is_between_messages());
        }
    }
}
