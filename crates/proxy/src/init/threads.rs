//! A thread for each long job. Unlike a pool, it leaves nothing behind and does not panic at the process limit.

use std::sync::mpsc;

use tokio::sync::oneshot;
use towline_wire::Failure;

/// Runs `job` off the main thread. If no thread can be had it runs here, since a stall is better than a refusal.
pub async fn run<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    match spawn(job) {
        Ok(done) => done.await.map_err(crashed),
        Err(job) => Ok(job()),
    }
}

/// Starts a job that waits for the main thread, and so cannot run on it.
pub fn start<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<impl Future<Output = Result<T, Failure>>, Failure> {
    let full = |_| Failure::new("limit", "the sandbox is at its limit of processes: end some, then try again");
    let done = spawn(job).map_err(full)?;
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
