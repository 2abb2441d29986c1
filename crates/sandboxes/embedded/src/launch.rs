//! Runs a launcher and hears it out. Everything here blocks.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use towline_runtime::{During, Error};

use crate::executable;
use crate::plan::{LAUNCHER_VARIABLE, PROCESS_NAME, Plan, Report};
use crate::process::Init;
use crate::template::{Launcher, Template};

/// How long set-up, and then the proxy's first answer, may each take. Both take milliseconds on a healthy host.
pub(crate) const START_WAIT: Duration = Duration::from_secs(30);
/// A launcher writes two short lines, or else the message of a panic.
const REPORTS_BYTES_MAX: u64 = 16 << 10;

/// Returns PID 1, which has finished its set-up, and the server's end of its link.
pub(crate) fn launch(plan: &Plan, template: &Template, records: &Path) -> Result<(Init, UnixStream), Error> {
    match attempt(plan, template, records) {
        // A view of a host's file cannot be mounted once the file has been replaced, as `ldconfig` replaces its cache.
        Err(Error::Failed { cause, .. }) if cause.kind() == ErrorKind::NotFound => attempt(plan, template, records),
        launched => launched,
    }
}

fn attempt(plan: &Plan, template: &Template, records: &Path) -> Result<(Init, UnixStream), Error> {
    let mut line = serde_json::to_vec(plan).during("write the sandbox's plan")?;
    line.push(b'\n');
    let Launcher { process: _launcher, link, mut control } = template.fork()?;
    // If this fails the launcher has ended, and its report says why.
    let _ = control.write_all(&line);
    Ok((hear(control, records)?, link))
}

pub(crate) fn command(role: &str) -> Result<Command, Error> {
    let mut command = Command::new(executable::path()?);
    command.arg0(OsStr::from_bytes(PROCESS_NAME.to_bytes())).env_clear().env(LAUNCHER_VARIABLE, role);
    // Ctrl-C at the server's terminal is for the server.
    command.process_group(0);
    Ok(command)
}

fn hear(control: UnixStream, records: &Path) -> Result<Init, Error> {
    let mut init = None;
    let mut stray = Vec::new();
    for line in BufReader::new(control.take(REPORTS_BYTES_MAX)).lines() {
        let line = match line {
            Ok(line) => line,
            Err(_) if !stray.is_empty() => break,
            Err(cause) => return Err(Error::NotUp(format!("no word from the launcher: {cause}"))),
        };
        match serde_json::from_str::<Report>(&line) {
            Ok(report) => init = Some(Init::adopt(report.into_result()?, records)?),
            Err(_) => stray.push(line),
        }
    }
    init.filter(|_| stray.is_empty())
        .ok_or_else(|| Error::NotUp(format!("the launcher ended, saying {:?}", stray.join(" "))))
}
