//! Opening, replacing and walking files that any process of the sandbox may be changing.

mod ignored;
mod open;
mod staged;
mod status;
mod sync;
mod walk;

use std::fmt::Display;
use std::path::Path;

use towline_wire::Failure;

pub use ignored::{Ignored, is_git};
pub use open::{descriptor_path, open_folder, open_regular, open_regular_in, open_unfollowed};
pub use staged::{Staged, is_staged_name};
pub use status::{Status, Time};
pub use sync::sync;
pub use walk::{Step, Walk};

/// Words an error as "cannot `verb` `path`: cause".
pub fn cannot<'a, E: Display>(verb: &'a str, path: &'a Path) -> impl Fn(E) -> Failure + 'a {
    move |error| Failure::new("file", format!("cannot {verb} {}: {error}", path.display()))
}
