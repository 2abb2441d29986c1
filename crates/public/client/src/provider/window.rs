//! Keeps content from piling up in the sockets' buffers, where every request would wait behind it.
//!
//! The protocol has no acknowledgements, but WebSocket has pings. One follows each large piece, and the piece keeps its
//! room in the outbox until the pong shows that the server has read it. What a long path needs to stay full is exempt.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

/// A smaller piece is not worth a ping.
const PIECE_BYTES_MIN: usize = 32 << 10;

struct Unread {
    number: u64,
    sent_at: Instant,
    bytes: usize,
    room: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
pub struct Window {
    pings: u64,
    unread: VecDeque<Unread>,
    /// The shortest so far. Until there is one nothing is held back, since something on the way might drop pings.
    round_trip: Option<Duration>,
    /// When pieces were read, and their bytes, during the last round trip.
    lately_read: VecDeque<(Instant, usize)>,
    /// While the socket is not being read, no pong can come.
    is_deaf: bool,
}

impl Window {
    /// For a frame that the socket has taken. Gives the ping that is to follow it, if any.
    pub fn sent(&mut self, room: Option<OwnedSemaphorePermit>) -> Option<Bytes> {
        let bytes = room.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if bytes < PIECE_BYTES_MIN || self.is_deaf {
            return None;
        }
        let room = room.filter(|_| self.round_trip.is_some());
        Some(self.ping(bytes, room))
    }

    /// The first ping, which finds the round trip while nothing is in its way.
    pub fn probe(&mut self) -> Bytes {
        self.ping(0, None)
    }

    fn ping(&mut self, bytes: usize, room: Option<OwnedSemaphorePermit>) -> Bytes {
        self.pings += 1;
        if self.round_trip.is_some() || bytes == 0 {
            self.unread.push_back(Unread { number: self.pings, sent_at: Instant::now(), bytes, room });
        }
        self.exempt();
        Bytes::copy_from_slice(&self.pings.to_be_bytes())
    }

    /// A peer may answer only the last of several pings.
    pub fn pong(&mut self, payload: &[u8]) {
        let Ok(number) = payload.try_into().map(u64::from_be_bytes) else { return };
        let now = Instant::now();
        while let Some(piece) = self.unread.pop_front_if(|piece| piece.number <= number) {
            let took = now - piece.sent_at;
            self.round_trip = Some(self.round_trip.map_or(took, |shortest| shortest.min(took)));
            self.lately_read.push_back((now, piece.bytes));
        }
        while self.lately_read.pop_front_if(|(at, _)| Some(now - *at) > self.round_trip).is_some() {}
        self.exempt();
    }

    pub fn set_deaf(&mut self, is_deaf: bool) {
        self.is_deaf = is_deaf;
        self.unread.iter_mut().filter(|_| is_deaf).for_each(|piece| piece.room = None);
    }

    /// Twice what was read in a round trip, so that the rate can double with each until the path is full.
    fn exempt(&mut self) {
        // The newest may be all that was read for a long time.
        let mut exempt_bytes = 2 * self.lately_read.iter().rev().skip(1).map(|(_, bytes)| bytes).sum::<usize>();
        for piece in &mut self.unread {
            let Some(left) = exempt_bytes.checked_sub(piece.bytes) else { break };
            exempt_bytes = left;
            piece.room = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::Semaphore;

    use super::*;

    const PIECE: usize = 64 << 10;

    /// Sends pieces while there is room for two, and gives their pings.
    fn fill(window: &mut Window, room: &Arc<Semaphore>) -> Vec<Bytes> {
        std::iter::from_fn(|| window.sent(room.clone().try_acquire_many_owned(PIECE as u32).ok())).take(1000).collect()
    }

    async fn probed(round_trip: Duration) -> (Window, Arc<Semaphore>) {
        let mut window = Window::default();
        let probe = window.probe();
        tokio::time::advance(round_trip).await;
        window.pong(&probe);
        (window, Semaphore::new(2 * PIECE).into())
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_has_no_more_than_the_outbox_waiting_for_it() {
        let (mut window, room) = probed(Duration::from_millis(1)).await;
        let mut pings = VecDeque::from(fill(&mut window, &room));
        for _ in 0..20 {
            assert_eq!(pings.len(), 2);
            tokio::time::advance(Duration::from_millis(2)).await;
            window.pong(&pings.pop_front().unwrap());
            pings.extend(fill(&mut window, &room));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn on_a_long_path_the_window_doubles_with_each_round_trip() {
        let (mut window, room) = probed(Duration::from_millis(100)).await;
        for expected in [2, 4, 8, 16, 32] {
            let pings = fill(&mut window, &room);
            assert_eq!(pings.len(), expected);
            tokio::time::advance(Duration::from_millis(101)).await;
            window.pong(pings.last().unwrap());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_waits_for_a_pong_that_cannot_come() {
        let room = Arc::new(Semaphore::new(2 * PIECE));
        let mut unanswered = Window::default();
        unanswered.probe();
        assert_eq!((fill(&mut unanswered, &room).len(), unanswered.unread.len()), (1000, 1));

        let (mut window, room) = probed(Duration::from_millis(1)).await;
        fill(&mut window, &room);
        window.set_deaf(true);
        assert_eq!(window.sent(room.clone().try_acquire_many_owned(PIECE as u32).ok()), None);
        assert_eq!(room.available_permits(), 2 * PIECE);
    }
}
