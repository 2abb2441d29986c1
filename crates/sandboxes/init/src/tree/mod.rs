//! The filetree channel: a snapshot, then a change for each of inotify's events.
//!
//! An event only says where to look, and what is sent is what the disk holds there now. Each folder is watched before
//! it is listed, so whatever a look misses or gets wrong has a later event that mends it. A reader that falls behind
//! holds nothing up but this call: the kernel's queue overflows, and a new snapshot follows.

mod follow;
mod links;
mod scan;
mod watches;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use towline_wire::Failure;

use self::follow::Follower;
pub use self::scan::OWN_MOUNTS;
use super::{Sandbox, threads};
use crate::call::Call;
use towline_link::Result;

/// Filetrees open at once. Each has an inotify instance, and the host gives a user only so many.
pub const TREES_MAX: usize = 16;

pub async fn serve(sandbox: &Sandbox, call: &mut Call) -> Result<()> {
    let _slot = sandbox.trees.try_acquire().map_err(|_| {
        Failure::new("limit", format!("the sandbox has {TREES_MAX} filetrees open already: use one of those"))
    })?;
    call.accept()?;
    loop {
        let (follower, snapshot) = threads::run(Follower::start).await??;
        let mut follower = Some(follower);
        let followed = follow(call, &mut follower, snapshot).await;
        // Closing an inotify instance waits on the kernel for milliseconds. It also frees the watches for the next.
        threads::run(move || drop(follower)).await?;
        followed?;
    }
}

/// Returns when only a new snapshot can bring the reader up to date.
async fn follow(call: &mut Call, slot: &mut Option<Follower>, snapshot: Vec<u8>) -> Result<()> {
    call.output.send(snapshot).await?;
    let Some(inotify) = slot.as_ref().and_then(Follower::inotify) else {
        return call.output.unless_cancelled(std::future::pending()).await;
    };
    let failed = |error| Failure::new("file", format!("cannot watch for changes: {error}"));
    // SAFETY: this is a share in an `OwnedFd`, so the descriptor stays open and the same while it is registered.
    let registered = unsafe { AsyncFd::register_with_interest(inotify, Interest::READABLE) };
    let inotify = registered.map_err(|error| failed(error.into_parts().1))?;
    loop {
        let mut ready = call.output.unless_cancelled(inotify.readable()).await?.map_err(failed)?;
        let Some(batch) = slot.as_ref().and_then(Follower::read) else { return Ok(()) };
        if batch.drained {
            ready.clear_ready();
        }
        let Some(mut follower) = slot.take() else { return Ok(()) };
        let is_quick = batch.is_quick();
        let apply = move || (follower.apply(batch), follower);
        let (events, follower) = if is_quick { apply() } else { threads::run(apply).await? };
        *slot = Some(follower);
        let Some(events) = events? else { return Ok(()) };
        call.output.send_many(events).await?;
        // Events may never run out, and nothing above need have waited.
        tokio::task::yield_now().await;
    }
}
