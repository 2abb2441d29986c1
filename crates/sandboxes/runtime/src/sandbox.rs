//! A running sandbox, on any runtime.

use tokio_util::sync::DropGuard;
use towline_link::Link;

use crate::error::Error;
use crate::instances::Instance;

/// One instance of a sandbox. Dropping it ends that instance, in the background.
pub struct Sandbox {
    started: Started,
    instance: Instance,
    _end_on_drop: DropGuard,
}

/// What a runtime knows once PID 1 has answered.
pub struct Started {
    pub link: Link,
    /// See [`Sandbox::last_loss`].
    pub last_loss: Option<u64>,
}

impl Sandbox {
    /// For runtimes. The instance is ended if `starting` fails, or if this future is dropped.
    pub async fn once_started(
        instance: Instance,
        starting: impl Future<Output = Result<Started, Error>>,
    ) -> Result<Sandbox, Error> {
        let _end_on_drop = instance.ending.clone().drop_guard();
        Ok(Sandbox { started: starting.await?, instance, _end_on_drop })
    }

    pub fn link(&self) -> &Link {
        &self.started.link
    }

    /// When the runtime last found that written files may have been lost, in epoch milliseconds. If it is the same as
    /// at an earlier start of this sandbox, nothing has been lost since.
    ///
    /// On the embedded runtime it is one value for all sandboxes, which a power cut changes. On an engine it is the
    /// sandbox's own, and changes when a container ends with no time to save.
    pub fn last_loss(&self) -> Option<u64> {
        self.started.last_loss
    }

    /// Ends this instance, never a later one of the same name, and returns when it is gone. Its files stay.
    pub async fn stop(&self) {
        self.instance.end().await;
    }
}
