//! Runs a launcher and hears it out. Everything here blocks.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use crate::error::{During, Error};
use crate::executable;
use crate::plan::{LAUNCHER_VARIABLE, PROCESS_NAME, Plan, Report};
use crate::process::Init;

/// How long set-up, and then the proxy's first answer, may each take. Both take milliseconds on a healthy host.
pub(crate) const START_WAIT: Duration = Duration::from_secs(30);
/// A launcher writes two short lines, or else the message of the dynamic loader or of a panic.
const REPORTS_BYTES_MAX: u64 = 16 << 10;

/// Returns PID 1, which has finished its set-up, and the server's end of its link.
pub(crate) fn launch(plan: &Plan, roots: &Path, records: &Path) -> Result<(Init, UnixStream), Error> {
    match attempt(plan, roots, records) {
        // A view of a host's file cannot be mounted once the file has been replaced, as `ldconfig` replaces its cache.
        Err(Error::Failed { cause, .. }) if cause.kind() == ErrorKind::NotFound => attempt(plan, roots, records),
        launched => launched,
    }
}

fn attempt(plan: &Plan, roots: &Path, records: &Path) -> Result<(Init, UnixStream), Error> {
    let mut line = serde_json::to_vec(plan).during("write the sandbox's plan")?;
    line.push(b'\n');
    let (link, their_link) = UnixStream::pair().during("make the sandbox's link")?;
    let (mut control, their_control) = UnixStream::pair().during("make the launcher's socket")?;
    control.set_read_timeout(Some(START_WAIT)).during("make the launcher's socket")?;
    control.set_write_timeout(Some(START_WAIT)).during("make the launcher's socket")?;

    let mut launcher = spawn(roots, their_link, their_control)?;
    // If this fails the launcher has ended, and its report says why.
    let _ = control.write_all(&line);
    let init = hear(control, records);
    if init.is_err() {
        let _ = launcher.kill();
    }
    let _ = launcher.wait();
    Ok((init?, link))
}

pub(crate) fn command(role: &str) -> Result<Command, Error> {
    let mut command = Command::new(executable::path()?);
    command.arg0(OsStr::from_bytes(PROCESS_NAME.to_bytes())).env_clear().env(LAUNCHER_VARIABLE, role);
    // Ctrl-C at the server's terminal is for the server.
    command.process_group(0);
    Ok(command)
}

/// The sockets go as standard streams, which lets `Command` use `posix_spawn`: a fork would copy the server's page
/// tables.
fn spawn(roots: &Path, link: UnixStream, control: UnixStream) -> Result<Child, Error> {
    command("sandbox")?
        .current_dir(roots)
        .stdin(OwnedFd::from(link))
        .stderr(OwnedFd::from(control.try_clone().during("make the launcher's socket")?))
        .stdout(OwnedFd::from(control))
        .spawn()
        .during_at("start a launcher in", roots)
}

fn hear(control: UnixStream, records: &Path) -> Result<Init, Error> {
    let (mut init, mut stray) = (None, Vec::new());
    for line in BufReader::new(control.take(REPORTS_BYTES_MAX)).lines() {
        let line = match line {
            Ok(line) => line,
            Err(_) if !stray.is_empty() => break,
            Err(cause) => return Err(Error::NotUp(format!("no word from the launcher: {cause}"))),
        };
        match serde_json::from_str::<Report>(&line) {
            Ok(report) => {
                init = Some(Init::adopt(report.into_result()?, records)?);
                // What came before was only a warning of the dynamic loader's. What comes after is a panic.
                stray.clear();
            }
            Err(_) => stray.push(line),
        }
    }
    init.filter(|_| stray.is_empty())
        .ok_or_else(|| Error::NotUp(format!("the launcher ended, saying {:?}", stray.join(" "))))
}
