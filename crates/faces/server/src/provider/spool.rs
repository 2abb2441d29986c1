//! What the client sends on one of the server's channels, on its way to the container.
//!
//! A full channel pauses the socket, but only briefly. One that stays stalled spools to disk, and past a limit fails
//! alone, so that the frames behind it, such as a stop, always get through.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};
use towline_wire::Failure;

/// Past this, a channel is full.
const HELD_BYTES_MAX: usize = 1 << 20;

/// For all of a connection's channels together, until the container has taken them. Past this they spool at once.
const IN_MEMORY_BYTES_MAX: usize = 64 << 20;

/// How long after the container last took something a full channel may keep the socket waiting.
const PAUSE_MAX: Duration = Duration::from_millis(250);

/// For all of a connection's channels together.
const SPOOLED_BYTES_MAX: usize = 1 << 30;

/// What a piece costs beyond its bytes.
const PIECE_OVERHEAD_BYTES: usize = 64;

/// A smaller piece is copied, so that it does not keep the socket's whole buffer alive.
const COPIED_BYTES_MAX: usize = 32 << 10;

/// A stalled channel keeps two of these in memory, whatever the others hold.
const UNSPOOLED_PIECE_BYTES: usize = 128 << 10;

/// The folder in which a connection spools, and the bytes of disk and of memory that it has left.
#[derive(Clone)]
pub(super) struct SpoolBudget {
    folder: PathBuf,
    disk: Arc<Semaphore>,
    memory: Arc<Semaphore>,
}

impl SpoolBudget {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            disk: Semaphore::new(SPOOLED_BYTES_MAX).into(),
            memory: Semaphore::new(IN_MEMORY_BYTES_MAX).into(),
        }
    }

    /// The same bytes, which count against the connection's memory until the last holder drops them.
    fn hold(&self, piece: &Bytes) -> Option<Bytes> {
        let _permit = self.memory.clone().try_acquire_many_owned((piece.len() + PIECE_OVERHEAD_BYTES) as u32).ok()?;
        let piece = if piece.len() < COPIED_BYTES_MAX { Bytes::copy_from_slice(piece) } else { piece.clone() };
        Some(Bytes::from_owner(Held { piece, _permit }))
    }
}

struct Held {
    piece: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.piece
    }
}

/// Has one writer and one reader.
pub(super) struct Spool {
    state: Mutex<State>,
    budget: SpoolBudget,
    added: Notify,
    taken: Notify,
    ended: Notify,
}

struct State {
    /// All of these come before what is on disk.
    held: VecDeque<Bytes>,
    held_bytes: usize,
    on_disk: Option<OnDisk>,
    last_taken: Instant,
    end: Option<Result<(), Failure>>,
}

struct OnDisk {
    file: Arc<File>,
    read: usize,
    written: usize,
    /// One permit for each byte that is written or being written.
    permit: OwnedSemaphorePermit,
}

fn disk_failed(error: impl std::fmt::Display) -> Failure {
    Failure::new("unavailable", format!("the server could not spool this channel to disk: {error}"))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, Failure> {
    spawn_blocking(work).await.map_err(disk_failed)?.map_err(disk_failed)
}

impl Spool {
    pub fn new(budget: SpoolBudget) -> Self {
        let state =
            State { held: VecDeque::new(), held_bytes: 0, on_disk: None, last_taken: Instant::now(), end: None };
        Self { state: state.into(), budget, added: Notify::new(), taken: Notify::new(), ended: Notify::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds a spool")
    }

    pub async fn push(&self, piece: Bytes) {
        loop {
            let taken = self.taken.notified();
            let deadline = {
                let mut state = self.state();
                if state.end.is_some() || piece.is_empty() {
                    return;
                }
                if state.on_disk.is_none() && state.held_bytes < HELD_BYTES_MAX {
                    let Some(piece) = self.budget.hold(&piece) else { break };
                    if state.held.is_empty() {
                        state.last_taken = Instant::now();
                    }
                    state.held_bytes += piece.len() + PIECE_OVERHEAD_BYTES;
                    state.held.push_back(piece);
                    return self.added.notify_one();
                }
                state.last_taken + PAUSE_MAX
            };
            if deadline <= Instant::now() || timeout_at(deadline, taken).await.is_err() {
                break;
            }
        }
        if let Err(failure) = self.write(piece).await {
            self.end(Err(failure));
        }
    }

    async fn write(&self, piece: Bytes) -> Result<(), Failure> {
        let permit = self.budget.disk.clone().try_acquire_many_owned(piece.len() as u32).map_err(|_| {
            let limit = SPOOLED_BYTES_MAX >> 20;
            Failure::new(
                "too-many",
                format!("the container has stopped taking data, and {limit} MiB are waiting for it"),
            )
        })?;
        let (file, offset) = match &mut self.state().on_disk {
            Some(on_disk) => {
                on_disk.permit.merge(permit);
                (on_disk.file.clone(), on_disk.written)
            }
            none => {
                let file = Arc::new(tempfile::tempfile_in(&self.budget.folder).map_err(disk_failed)?);
                *none = Some(OnDisk { file: file.clone(), read: 0, written: 0, permit });
                (file, 0)
            }
        };
        let length = blocking(move || file.write_all_at(&piece, offset as u64).map(|()| piece.len())).await?;
        if let Some(on_disk) = &mut self.state().on_disk {
            on_disk.written += length;
        }
        self.added.notify_one();
        Ok(())
    }

    /// Only the first call counts. A failure discards whatever has not been read.
    pub fn end(&self, how: Result<(), Failure>) {
        let mut state = self.state();
        if state.end.get_or_insert(how).is_err() {
            state.held = VecDeque::new();
            state.on_disk = None;
        }
        self.added.notify_one();
        self.taken.notify_waiters();
        self.ended.notify_waiters();
    }

    pub async fn failed(&self) -> Failure {
        loop {
            let ended = self.ended.notified();
            if let Some(Err(failure)) = &self.state().end {
                return failure.clone();
            }
            ended.await;
        }
    }

    /// `None` at the end.
    pub async fn next(&self) -> Result<Option<Bytes>, Failure> {
        let (file, offset, length) = loop {
            {
                let state = &mut *self.state();
                state.last_taken = Instant::now();
                state.on_disk.take_if(|on_disk| on_disk.read == on_disk.permit.num_permits());
                self.taken.notify_waiters();
                if let Some(piece) = state.held.pop_front() {
                    state.held_bytes -= piece.len() + PIECE_OVERHEAD_BYTES;
                    return Ok(Some(piece));
                }
                if let Some(OnDisk { file, read, written, .. }) =
                    state.on_disk.as_mut().filter(|disk| disk.read < disk.written)
                {
                    let length = UNSPOOLED_PIECE_BYTES.min(*written - *read);
                    *read += length;
                    break (file.clone(), *read - length, length);
                }
                if let Some(end) = &state.end {
                    return end.clone().map(|()| None);
                }
            }
            self.added.notified().await;
        };
        let mut piece = vec![0; length];
        blocking(move || file.read_exact_at(&mut piece, offset as u64).map(|()| Some(piece.into()))).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spool(disk_bytes: usize) -> Spool {
        Spool::new(SpoolBudget { disk: Semaphore::new(disk_bytes).into(), ..SpoolBudget::new(std::env::temp_dir()) })
    }

    fn piece(number: u8) -> Bytes {
        vec![number; 300_001].into()
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_channel_pauses_once_then_spools_and_loses_nothing() {
        let spool = spool(8 << 20);
        let began = Instant::now();
        for number in 0..20 {
            spool.push(piece(number)).await;
        }
        assert_eq!(began.elapsed(), PAUSE_MAX);
        let mut received = Vec::new();
        let write = async {
            for number in 20..40 {
                spool.push(piece(number)).await;
            }
            spool.end(Ok(()));
        };
        let read = async {
            while let Some(piece) = spool.next().await.unwrap() {
                received.extend(piece);
            }
        };
        tokio::join!(read, write);
        assert!(received == (0..40).flat_map(piece).collect::<Vec<_>>());
        assert_eq!(spool.budget.disk.available_permits(), 8 << 20);
    }

    #[tokio::test(start_paused = true)]
    async fn a_channel_goes_on_with_no_pause_while_others_hold_all_the_memory() {
        let spool = spool(8 << 20);
        let began = Instant::now();
        let others = spool.budget.hold(&vec![0; IN_MEMORY_BYTES_MAX - PIECE_OVERHEAD_BYTES].into()).unwrap();
        let reader = async {
            for number in 0..3 {
                assert_eq!(spool.next().await.unwrap().unwrap(), [number][..]);
            }
        };
        let writer = async {
            for number in 0..3 {
                spool.push(vec![number].into()).await;
            }
        };
        tokio::join!(reader, writer);
        assert_eq!(began.elapsed(), Duration::ZERO);
        drop(others);
        assert_eq!(spool.budget.memory.available_permits(), IN_MEMORY_BYTES_MAX);
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_limit_it_fails_and_gives_its_room_back() {
        let spool = spool(1 << 20);
        for number in 0..20 {
            spool.push(piece(number)).await;
        }
        assert_eq!(spool.next().await.unwrap_err().kind().as_deref(), Some("too-many"));
        assert_eq!(spool.budget.disk.available_permits(), 1 << 20);
    }
}
