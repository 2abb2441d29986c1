//! The model's file tools. They need no program in the image, and every answer is bounded.

mod edit;
mod encoding;
mod line_ends;
mod patch;
mod read;
mod search;
mod seen;
mod write;

use std::path::{Path, PathBuf};

use towline_wire::Failure;

pub use edit::edit_file;
pub use patch::apply_patch;
pub use read::{Content, read_file, read_text};
pub use search::{glob, grep};
pub use seen::Seen;
pub use write::write_file;

use super::WORKSPACE;

const HOME: &str = "/towline/home";

/// An answer takes no further line once it is this long.
const ANSWER_BYTES_MAX: usize = 60 << 10;
/// Stands for the rest of a long line.
const LINE_CUT: &str = "… [line cut]";

fn resolve(path: &str) -> PathBuf {
    let (folder, path) = path.strip_prefix("~/").map_or((WORKSPACE, path), |rest| (HOME, rest));
    Path::new(folder).join(path).components().collect()
}

/// The path as the model would write it: relative, if it is in the workspace.
fn shown(path: &Path) -> String {
    let relative = path.strip_prefix(WORKSPACE).ok().filter(|relative| !relative.as_os_str().is_empty());
    relative.unwrap_or(path).display().to_string()
}

/// One line as valid text, without its line end, and marked if it is cut.
fn line_text(line: &[u8], bytes_max: usize) -> String {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    // Three bytes more complete a character that starts within the limit.
    let mut text = String::from_utf8_lossy(&line[..line.len().min(bytes_max + 3)]).replace('\0', "\u{fffd}");
    if text.len() > bytes_max {
        text.truncate(text.floor_char_boundary(bytes_max));
        text += LINE_CUT;
    }
    text
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn refusal(error: impl std::fmt::Display) -> Failure {
    Failure::new("tool", error)
}
