//! Keeps a guest's next step out of its last step's checkpoint.
//!
//! A guest runs its own tools, and can be held back only at the model gateway. So the gateway keeps the model's answer
//! until the turn has recorded what the guest has reported, and the checkpoints of that are made.

use std::sync::{Mutex, MutexGuard};

use tokio::sync::{mpsc, oneshot};

/// A call that waits. Dropping it lets the call pass.
pub(crate) struct Waiter {
    /// The ids of the tool calls that it asks about.
    pub calls: Vec<String>,
    pub are_stored: oneshot::Sender<bool>,
}

#[derive(Default)]
pub struct StepBarrier(Mutex<Option<mpsc::UnboundedSender<Waiter>>>);

impl StepBarrier {
    fn turn(&self) -> MutexGuard<'_, Option<mpsc::UnboundedSender<Waiter>>> {
        self.0.lock().expect("nothing panics while it holds the barrier")
    }

    /// Returns at once if no turn listens.
    pub async fn pass(&self) {
        self.pass_after(Vec::new()).await;
    }

    /// As [`Self::pass`]. True if the guest has reported the end of all these tool calls, and runs no other, so that a
    /// checkpoint has their work.
    pub async fn pass_after(&self, calls: Vec<String>) -> bool {
        let (are_stored, passed) = oneshot::channel();
        let waiter = Waiter { calls, are_stored };
        match &*self.turn() {
            Some(turn) => drop(turn.send(waiter)),
            None => drop(waiter),
        }
        passed.await.unwrap_or(false)
    }

    /// Calls wait here until the receiver is dropped.
    pub(crate) fn listen(&self) -> mpsc::UnboundedReceiver<Waiter> {
        let (sender, waiters) = mpsc::unbounded_channel();
        *self.turn() = Some(sender);
        waiters
    }
}
