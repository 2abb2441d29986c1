//! The interface between the server and whatever runs its sandboxes: [`Runtime`] starts a [`Sandbox`] from a [`Spec`].
//!
//! The embedded, Docker and Kubernetes runtimes implement it. Nothing here knows of agents or accounts.

mod environment;
mod error;
mod finding;
mod image;
mod instances;
mod mount;
mod sandbox;
mod spec;

use std::collections::HashSet;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use towline_link::Link;

pub use environment::{
    GITCONFIG, HOME, HOSTNAME, IMAGE_HOME, PATH_FIRST, PROXY_STATE, SHM_MEMORY_DIVISOR, SYSTEM_PATH, TASKS_MAX,
    WORKSPACE, image_variables, is_reserved, variables,
};
pub use error::{During, Error, causes};
pub use finding::{Finding, Verdict};
pub use image::{HostView, Image, ImageReference, ImageRoot};
pub use instances::{Claim, Instance, Instances};
pub use mount::{Mount, MountSource};
pub use sandbox::{Sandbox, Started};
pub use spec::{Files, Spec, check_name};

/// Who this server is. Each id is up to 63 small letters, digits and inner dashes, as a UUID is.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The same for all servers that share a store. Another deployment's sandboxes are never touched.
    pub deployment: String,
    /// New each time that a server starts.
    pub incarnation: String,
}

/// Runs sandboxes, and keeps each one's files from one start to the next.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// Returns once the sandbox's PID 1 answers. If it fails or is dropped, nothing is left but the files that
    /// [`Files::Kept`] named.
    ///
    /// A running sandbox of that name is stopped first, unless its fence is higher: that is [`Error::Superseded`].
    async fn start(&self, spec: Spec) -> Result<Sandbox, Error>;

    /// Stops the sandbox, whichever server runs it, and removes its files for good.
    async fn remove_files(&self, name: &str) -> Result<(), Error>;

    /// The sandboxes that have files, running or not.
    async fn names(&self) -> Result<Vec<String>, Error>;

    /// Returns once all that the sandbox behind `link` has written would survive a power cut.
    async fn sync(&self, link: &Link) -> Result<(), Error>;

    /// Removes what dead servers have left: their containers, and the files of their `disposable` sandboxes.
    ///
    /// `alive` gives the incarnations of the servers that still run. It is awaited after the runtime has listed what
    /// it has, so that a server that starts meanwhile loses nothing.
    async fn sweep(
        &self,
        disposable: for<'a> fn(&'a str) -> bool,
        alive: BoxFuture<'_, Result<HashSet<String>, Error>>,
    ) -> Result<(), Error>;

    /// Stops this server's sandboxes. Nothing can be started after it.
    async fn close(&self);

    /// Whether every replica reaches the same sandboxes and files.
    fn is_shared(&self) -> bool;

    /// Whether this sandbox's files were written over [`Image::Layers`], and so cannot be opened on [`Image::Host`].
    fn needs_image(&self, name: &str) -> bool;

    /// What the sandbox's own files take, if they are on this machine's disk. It walks them, and so blocks.
    fn bytes_of(&self, _name: &str) -> Option<u64> {
        None
    }

    /// `None` on the embedded runtime, which alone uses the server's own images, volumes and folders.
    fn engine(&self) -> Option<&dyn EngineImages>;
}

/// Is told a layer's name, how many of its bytes have been downloaded, and its size.
pub type Progress<'a> = &'a (dyn Fn(String, u64, u64) + Send + Sync);

/// The images of a container engine: Docker, Podman or Kubernetes.
#[async_trait]
pub trait EngineImages: Send + Sync {
    /// The engine's product and version.
    fn describe(&self) -> String;

    /// What [`Image::Host`] stands for on this engine.
    fn default_image(&self) -> ImageReference;

    /// The image that the engine has under this name, pinned to its id. Kubernetes has none by name.
    async fn image(&self, name: &str) -> Result<Option<ImageReference>, Error>;

    /// The image of a running sandbox, by its digest or its id. Unlike a tag, that always gives the same files.
    async fn running_image(&self, sandbox: &str) -> Result<String, Error>;

    /// Does nothing if the engine has the image, or pulls only when it starts a sandbox.
    async fn pull(&self, image: &ImageReference, progress: Progress<'_>) -> Result<(), Error>;
}
