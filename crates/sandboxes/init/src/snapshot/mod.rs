//! The tracker, which captures the sandbox's files for a checkpoint and restores them from one.
//!
//! It holds an index of the root as the server last recorded it. [`scan`] finds the paths that may differ from that,
//! [`capture`](mod@capture) reads and sends those that do, and [`restore`](mod@restore) writes them back. Nothing is
//! kept on the disk, and nothing runs between two calls.

mod capture;
mod chunks;
mod content;
mod index;
mod left_out;
mod plan;
mod restore;
mod root;
mod scan;
mod watcher;
mod write;
mod writers;

use std::fs::File;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use towline_link::Result;
use towline_link::protocol::Shape;
use towline_link::snapshot::{
    Batch, CaptureOptions, Change, Item, MESSAGE_BYTES_MAX, QUIET_TIME, RestoreOptions, STALE, Totals, decode,
};
use towline_wire::Failure;

use self::chunks::Chunks;
use self::index::Index;
use self::root::Root;
pub use self::root::fingerprint;
use self::watcher::Watcher;
use crate::call::Call;
use crate::{Sandbox, lock, threads};

/// Messages on their way between the link and a job's thread, in each direction.
const QUEUED_MESSAGES_MAX: usize = 2;
/// How often the server hears from a job that has nothing to send.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

type Fallible<T = ()> = std::result::Result<T, Failure>;

pub struct Snapshots {
    root: Root,
    /// A job takes it out, and puts it back only if it succeeds. The server then has to load the index again.
    tracker: Arc<tokio::sync::Mutex<Option<Tracker>>>,
    /// The task that gives the watches back.
    release: Mutex<Option<AbortHandle>>,
}

struct Tracker {
    token: u64,
    index: Index,
    chunks: Chunks,
    /// Without one, each scan is a walk.
    watcher: Option<Watcher>,
    /// At the last walk.
    folders: u32,
    /// Whether the last scan met a process whose files it could not see.
    had_hidden_writers: bool,
}

impl Snapshots {
    /// The arguments are those of [`Config`](crate::Config).
    pub fn new(written: Option<&File>, image_files: Option<Vec<u64>>) -> io::Result<Self> {
        Ok(Self { root: Root::open(written, image_files)?, tracker: Arc::default(), release: Mutex::default() })
    }

    /// Returns when no capture or restore runs.
    pub async fn until_idle(&self) {
        drop(self.tracker.lock().await);
    }
}

pub async fn load_index(sandbox: &Arc<Sandbox>, call: &mut Call, token: u64) -> Result<()> {
    run(sandbox, call, move |_, slot, input, output| {
        *slot = None;
        let mut index = Index::default();
        input.changes(|Change { path, entry }| index.set(&path, entry, None))?;
        *slot = Some(Tracker {
            token,
            index,
            chunks: Chunks::default(),
            watcher: None,
            folders: 0,
            had_hidden_writers: false,
        });
        output.push(&Item::Done(Totals::default()))
    })
    .await
}

pub async fn capture(sandbox: &Arc<Sandbox>, call: &mut Call, options: CaptureOptions) -> Result<()> {
    let captured = run(sandbox, call, move |sandbox, slot, _, output| {
        with_tracker(slot, options.token, |tracker| capture::run(&sandbox.snapshots.root, tracker, options, output))
    })
    .await;
    release_watches_later(sandbox);
    captured
}

pub async fn restore(sandbox: &Arc<Sandbox>, call: &mut Call, options: RestoreOptions) -> Result<()> {
    run(sandbox, call, move |sandbox, slot, input, output| {
        let root = &sandbox.snapshots.root;
        with_tracker(slot, options.token, |tracker| restore::run(root, &sandbox.disk, tracker, options, input, output))
    })
    .await
}

fn with_tracker(slot: &mut Option<Tracker>, token: u64, job: impl FnOnce(&mut Tracker) -> Fallible) -> Fallible {
    let tracker = slot.take().filter(|tracker| tracker.token == token);
    let mut tracker = tracker.ok_or_else(|| Failure::new(STALE, "the sandbox's index is not the server's"))?;
    job(&mut tracker)?;
    *slot = Some(tracker);
    Ok(())
}

/// The host's user has only so many inotify instances and watches, for all sandboxes and their own programs.
fn release_watches_later(sandbox: &Sandbox) {
    let tracker = sandbox.snapshots.tracker.clone();
    let is_watching = !tracker.try_lock().is_ok_and(|slot| slot.as_ref().is_none_or(|it| it.watcher.is_none()));
    let release = async move {
        tokio::time::sleep(QUIET_TIME).await;
        let watcher = tracker.lock().await.as_mut().and_then(|tracker| tracker.watcher.take());
        // Closing an inotify instance waits on the kernel for milliseconds.
        let _ = threads::run(move || drop(watcher)).await;
    };
    let task = is_watching.then(|| tokio::spawn(release).abort_handle());
    if let Some(earlier) = std::mem::replace(&mut *lock(&sandbox.snapshots.release), task) {
        earlier.abort();
    }
}

/// Runs `job` on a thread, and carries its messages. If the call is cancelled, the job fails at its next message.
async fn run(
    sandbox: &Arc<Sandbox>,
    call: &mut Call,
    job: impl FnOnce(&Sandbox, &mut Option<Tracker>, &Input, &mut Output) -> Fallible + Send + 'static,
) -> Result<()> {
    let mut slot = call.output.unless_cancelled(sandbox.snapshots.tracker.clone().lock_owned()).await?;
    let (to_job, input) = mpsc::channel(QUEUED_MESSAGES_MAX);
    let (output, mut from_job) = mpsc::channel(QUEUED_MESSAGES_MAX);
    let sandbox = sandbox.clone();
    let job = threads::start(move || {
        let mut output = Output { messages: output, batch: Batch::default() };
        job(&sandbox, &mut slot, &Input(Mutex::new(input)), &mut output)?;
        output.flush()
    })?;
    let Call { input, output } = call;
    let receive = async {
        while let Ok(message) = input.next(Shape::Whole(MESSAGE_BYTES_MAX)).await {
            let is_last = message.is_none();
            if to_job.send(message).await.is_err() || is_last {
                break;
            }
        }
        drop(to_job);
        std::future::pending().await
    };
    let send = async {
        loop {
            match output.unless_cancelled(tokio::time::timeout(KEEP_ALIVE, from_job.recv())).await? {
                Ok(Some(message)) => output.send(message).await?,
                Ok(None) => return Ok(job.await??),
                Err(_) => output.send(Bytes::new()).await?,
            }
        }
    };
    tokio::select! {
        never = pin!(receive) => never,
        sent = pin!(send) => sent,
    }
}

/// The server's messages, for any of a job's threads.
struct Input(Mutex<mpsc::Receiver<Option<Bytes>>>);

impl Input {
    /// `None` once, when the server has sent them all. After that, and if the call is cancelled, it fails.
    fn next(&self) -> Fallible<Option<Bytes>> {
        lock(&self.0).blocking_recv().ok_or_else(cancelled)
    }

    /// Up to an empty message, or the end.
    fn changes(&self, mut take: impl FnMut(Change)) -> Fallible {
        while let Some(message) = self.next()?.filter(|message| !message.is_empty()) {
            for change in decode(&message) {
                take(change.map_err(|error| Failure::new("internal", error))?);
            }
        }
        Ok(())
    }
}

struct Output {
    messages: mpsc::Sender<Vec<u8>>,
    batch: Batch,
}

impl Output {
    fn push(&mut self, item: &Item) -> Fallible {
        self.batch.push(item).map_or(Ok(()), |message| self.send(message))
    }

    fn flush(&mut self) -> Fallible {
        self.batch.flush().map_or(Ok(()), |message| self.send(message))
    }

    fn send(&self, message: Vec<u8>) -> Fallible {
        self.messages.blocking_send(message).map_err(|_| cancelled())
    }
}

fn cancelled() -> Failure {
    Failure::new("aborted", "the call was cancelled")
}
