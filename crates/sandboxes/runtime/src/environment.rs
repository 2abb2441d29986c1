//! What a sandbox is like inside, on every runtime: its paths, names, limits and variables.

use std::collections::BTreeMap;
use std::path::Path;

/// Not under `/root` or `/home`, where lent folders keep their own paths.
pub const HOME: &str = "/towline/home";
/// Where images keep their tools' settings.
pub const IMAGE_HOME: &str = "/root";
pub const WORKSPACE: &str = "/workspace";
/// PID 1's own files.
pub const PROXY_STATE: &str = "/.towline";
pub const SYSTEM_PATH: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// A variable of a spec that no command sees. Its entries go in front of `PATH`, which only a runtime knows.
pub const PATH_FIRST: &str = "TOWLINE_PATH_FIRST";
pub const HOSTNAME: &str = "towline";
/// Processes and threads in one sandbox.
pub const TASKS_MAX: u64 = 4096;
/// `/dev/shm` may take this fraction of the memory. Killing a command does not free it, so it must never crowd out
/// PID 1.
pub const SHM_MEMORY_DIVISOR: u64 = 4;

pub const GITCONFIG: &str = "[user]\n\tname = Towline\n\temail = towline@localhost\n[safe]\n\tdirectory = *\n\
                             [init]\n\tdefaultBranch = main\n";

/// Nobody is at a terminal, so nothing may page, prompt or open an editor.
const DEFAULT_VARIABLES: [(&str, &str); 10] = [
    ("HOME", HOME),
    ("USER", "root"),
    ("LOGNAME", "root"),
    ("SHELL", "/bin/bash"),
    ("LANG", "C.UTF-8"),
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_EDITOR", "true"),
];

/// Whether the sandbox's isolation depends on `path`, so that nothing may be mounted over it.
pub fn is_reserved(path: &Path) -> bool {
    path.parent().is_none() || ["/proc", "/sys", "/dev", PROXY_STATE].iter().any(|own| path.starts_with(own))
}

/// The default variables, with `overrides` applied in order.
pub fn variables(overrides: impl IntoIterator<Item = (String, String)>) -> Vec<(String, String)> {
    let defaults = DEFAULT_VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut variables = BTreeMap::from_iter(defaults.into_iter().chain(overrides));
    if let Some(first) = variables.remove(PATH_FIRST) {
        variables.entry("PATH".into()).and_modify(|path| *path = format!("{first}:{path}"));
    }
    variables.into_iter().collect()
}

/// An image's own variables, and the usual values of those that it leaves unset.
pub fn image_variables(image: &[(String, String)]) -> BTreeMap<String, String> {
    let usual = [("HOME", IMAGE_HOME.into()), ("SHELL", "/bin/sh".into()), ("PATH", SYSTEM_PATH.join(":"))];
    usual.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(image.iter().cloned()).collect()
}
