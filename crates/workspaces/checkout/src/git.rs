//! Starts git in a known environment, and reads its answers.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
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
#[derive(Clone, Copy, Debug, PartialEq)]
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

/// As [`read`], for what is ASCII, such as an id.
pub fn text(git: &mut Command) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&read(git)?).into())
}

/// Gives one command a setting, on top of the user's.
pub fn set<'a>(git: &'a mut Command, key: &str, value: impl AsRef<OsStr>) -> &'a mut Command {
    const COUNT: &str = "GIT_CONFIG_COUNT";
    let own = git.get_envs().find(|(name, _)| *name == COUNT).and_then(|(_, count)| count.map(OsString::from));
    let count = own.or_else(|| env::var_os(COUNT)).and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0_usize);
    git.env(format!("GIT_CONFIG_KEY_{count}"), key).env(format!("GIT_CONFIG_VALUE_{count}"), value);
    git.env(COUNT, (count + 1).to_string())
}

/// Standard input that holds `bytes`. Unlike a pipe, it needs nobody to feed it.
pub fn input(bytes: &[u8]) -> Result<File, Error> {
    let mut file = temporary_file()?;
    file.write_all(bytes).and_then(|()| file.rewind()).map_err(Error::scratch(&env::temp_dir()))?;
    Ok(file)
}

/// Input for a command that was given `-z`.
pub fn input_of<'a>(records: impl IntoIterator<Item = &'a [u8]>) -> Result<File, Error> {
    input(&records.into_iter().flat_map(|record| [record, b"\0"]).collect::<Vec<_>>().concat())
}

/// The records in the output of a command that was given `-z`.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split_inclusive(|&byte| byte == 0).map(|record| record.strip_suffix(b"\0").unwrap_or(record))
}

/// A path in git's quotes, in which a line can hold any.
pub fn quoted(path: &Path) -> String {
    let escaped: String = path.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("\"{escaped}\"")
}

fn temporary_file() -> Result<File, Error> {
    tempfile::tempfile().map_err(Error::scratch(&env::temp_dir()))
}

/// A command that runs while its caller does something else. Dropping it kills the command.
pub struct Background {
    git: Command,
    child: Child,
    /// Nothing reads while it runs, so its output goes to files, which cannot fill as pipes do.
    outputs: [File; 2],
}

impl Background {
    pub fn start(mut git: Command) -> Result<Self, Error> {
        let outputs = [temporary_file()?, temporary_file()?];
        let started = (|| git.stdout(outputs[0].try_clone()?).stderr(outputs[1].try_clone()?).spawn())();
        Ok(Self { child: started.map_err(|cause| not_started(&git, cause))?, git, outputs })
    }

    pub fn finish(mut self) -> Result<Vec<u8>, Error> {
        let status = self.child.wait().map_err(|cause| not_started(&self.git, cause))?;
        let [stdout, stderr] = self.outputs.each_mut().map(|file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(Error::scratch(&env::temp_dir()))?;
            Ok(bytes)
        });
        let output = Output { status, stdout: stdout?, stderr: stderr? };
        if status.success() { Ok(output.stdout) } else { Err(failed(&self.git, &output)) }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Both do nothing to a child that has been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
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
