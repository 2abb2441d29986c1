//! Starts git in a known environment, and reads its answers.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::{env, io};

use crate::Error;

/// What git exports to its hooks. Inherited, these would point every command at the hook's repository.
const LOCATION_VARIABLES: [&str; 12] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// Whose configuration git reads, besides the repository's.
#[derive(Clone, Copy, Debug)]
pub enum Config {
    /// The user's, which has a say in what is ignored and in which repositories are trusted.
    Users,
    Empty,
}

impl Config {
    /// A git command in `dir` that takes no lock, asks nothing, and has no transport until it is given one.
    pub fn git(self, dir: &Path, subcommand: &str) -> Command {
        let mut git = Command::new("git");
        match self {
            Self::Users => {
                for name in LOCATION_VARIABLES {
                    git.env_remove(name);
                }
            }
            Self::Empty => {
                git.env_clear().envs(inherited(&["PATH", "GIT_EXEC_PATH"]));
                // With no HOME at all, curl would look for .netrc in the home that the password file names.
                git.envs([("HOME", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1")]);
            }
        }
        git.envs([
            // Failures are told apart by their English wording.
            ("LC_ALL", "C"),
            ("GIT_ALLOW_PROTOCOL", "none"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_TERMINAL_PROMPT", "0"),
        ]);
        // A file system monitor is a program of the repository's choosing, and writes in it.
        git.args(["-c", "core.fsmonitor=", "-C"]).arg(dir).arg(subcommand).stdin(Stdio::null());
        git
    }
}

/// The named environment variables that are set in this process.
pub fn inherited(names: &[&'static str]) -> impl Iterator<Item = (&'static str, OsString)> {
    names.iter().filter_map(|&name| Some((name, env::var_os(name)?)))
}

pub fn run(git: &mut Command) -> Result<Output, Error> {
    let output = git.output().map_err(|cause| not_started(git, cause))?;
    if output.status.success() { Ok(output) } else { Err(failed(git, &output)) }
}

/// The output, less its last line feed.
pub fn read(git: &mut Command) -> Result<Vec<u8>, Error> {
    run(git).map(chomp)
}

/// As [`read`], for a command whose exit status 1 means "no".
pub fn ask(git: &mut Command) -> Result<Option<Vec<u8>>, Error> {
    let output = git.output().map_err(|cause| not_started(git, cause))?;
    match output.status.code() {
        Some(0) => Ok(Some(chomp(output))),
        Some(1) => Ok(None),
        _ => Err(failed(git, &output)),
    }
}

pub fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

pub fn not_started(git: &Command, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => Error::GitMissing,
        _ => Error::Git { command: subcommand(git), message: cause.to_string() },
    }
}

pub fn failed(git: &Command, output: &Output) -> Error {
    let message = match String::from_utf8_lossy(&output.stderr).trim() {
        "" => output.status.to_string(),
        words => words.to_owned(),
    };
    Error::Git { command: subcommand(git), message }
}

fn subcommand(git: &Command) -> String {
    let name = git.get_args().skip_while(|argument| *argument != "-C").nth(2);
    name.unwrap_or_default().to_string_lossy().into_owned()
}

fn chomp(Output { mut stdout, .. }: Output) -> Vec<u8> {
    stdout.pop_if(|last| *last == b'\n');
    stdout
}
