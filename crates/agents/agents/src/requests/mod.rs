//! The requests that the two APIs make about agents. Each file has one service, which holds only what it needs.

mod agents;
mod checkpoints;
mod containers;
mod controls;
mod disk;
mod inside;
mod listing;
mod messages;
mod orphans;
mod replicas;
mod start;
mod sync;
mod uploads;
mod work;

pub use agents::Agents;
pub use checkpoints::Checkpoints;
pub use containers::{Containers, Joined};
pub use controls::Controls;
pub use disk::Disk;
pub use listing::{ListQuery, Listing};
pub use messages::Messages;
pub use orphans::Orphans;
pub use replicas::Replicas;
pub use start::Starter;
pub use uploads::Uploads;
pub use work::Work;
