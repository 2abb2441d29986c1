//! A thread for each long job. Unlike a pool, it leaves nothing behind and does not panic at the process limit.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{OnceLock, mpsc};

use tokio::sync::oneshot;
use towline_wire::Failure;

use towline_link::protocol::AT_PROCESS_LIMIT;

type Job = Box<dyn FnOnce() + Send>;

/// The queue of the one thread that is kept for when commands have taken every other.
static STANDBY: OnceLock<mpsc::Sender<Job>> = OnceLock::new();

/// Called on the main thread, before a command starts in a sandbox that has none.
pub fn start_standby() {
    if STANDBY.get().is_none() {
        let (queue, jobs) = mpsc::channel::<Job>();
        // A job that panics drops its answer, which fails its call alone.
        let work = move || jobs.into_iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
        if std::thread::Builder::new().spawn(work).is_ok() {
            let _ = STANDBY.set(queue);
        }
    }
}

/// Runs `job` off the main thread. If no thread can be had it runs here, since a stall is better than a refusal.
pub async fn run<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    match spawn(job) {
        Ok(done) => done.await.map_err(crashed),
        Err(job) => Ok(job()),
    }
}

/// Starts a job that waits for the main thread, and so cannot run on it. At the process limit such jobs take turns.
pub fn start<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<impl Future<Output = Result<T, Failure>>, Failure> {
    let done = spawn(job).or_else(|job| {
        let (finish, done) = oneshot::channel();
        let queued = STANDBY.get().and_then(|queue| queue.send(Box::new(move || drop(finish.send(job())))).ok());
        queued.map(|()| done).ok_or_else(|| Failure::new("limit", AT_PROCESS_LIMIT))
    })?;
    Ok(async { done.await.map_err(crashed) })
}

/// Gives the job back if there is no thread for it.
fn spawn<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(job: F) -> Result<oneshot::Receiver<T>, F> {
    let (hand_over, handed) = mpsc::sync_channel::<F>(1);
    let (finish, done) = oneshot::channel();
    match std::thread::Builder::new().spawn(move || drop(handed.recv().map(|job| finish.send(job())))) {
        Ok(_) => hand_over.send(job).map(|()| done).map_err(|unsent| unsent.0),
        Err(_) => Err(job),
    }
}

fn crashed(_: oneshot::error::RecvError) -> Failure {
    Failure::new("internal", "a job of the sandbox's proxy crashed: this is a bug in Towline")
}
