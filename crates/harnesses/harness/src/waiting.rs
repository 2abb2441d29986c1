//! A message that waits, in memory, for a running loop to take it.

use futures_util::FutureExt;
use tokio::sync::oneshot;
use towline_wire::Failure;
use towline_wire::channel::Fate;

use crate::PendingFate;

const WAITING_MESSAGES_MAX: usize = 1_000;
const WAITING_BYTES_MAX: usize = 16 << 20;

/// If it is dropped unsettled, its fate is `Missed`.
pub(crate) struct Waiting {
    pub text: String,
    fate: oneshot::Sender<Fate>,
}

impl Waiting {
    pub fn new(text: String) -> (Self, PendingFate) {
        let (fate, known) = oneshot::channel();
        (Self { text, fate }, known.map(|fate| Ok(fate.unwrap_or(Fate::Missed))).boxed())
    }

    pub fn settle(self, fate: Fate) {
        self.fate.send(fate).ok();
    }
}

pub(crate) fn check_room<'a>(waiting: impl Iterator<Item = &'a Waiting>, new: &Waiting) -> Result<(), Failure> {
    let (count, bytes) = waiting.fold((1, new.text.len()), |(count, bytes), held| (count + 1, bytes + held.text.len()));
    if count > WAITING_MESSAGES_MAX || bytes > WAITING_BYTES_MAX {
        return Err(Failure::new("too-many", "the loop's inbox is full: dequeue, or wait for it to be taken"));
    }
    Ok(())
}
