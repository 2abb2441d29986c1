//! What makes the packed repository look like a clone.

pub const FOLDER: &str = "refs/remotes/origin";
pub const HEAD: &str = "refs/remotes/origin/HEAD";

/// The ref that follows `branch` of the remote.
pub fn tracking(branch: &[u8]) -> Vec<u8> {
    [FOLDER.as_bytes(), b"/", branch].concat()
}

pub fn config(url: &str) -> String {
    let url = url.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!(
        "[remote \"origin\"]\n\turl = \"{url}\"\n\tfetch = +refs/heads/*:{FOLDER}/*\n\
         [push]\n\tdefault = current\n\tautoSetupRemote = true\n"
    )
}
