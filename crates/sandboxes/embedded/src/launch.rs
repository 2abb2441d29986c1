//! Runs a launcher and reads its reports. Everything here blocks.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use towline_runtime::{During, Error};

use crate::plan::{Plan, Report};
use crate::process::Init;
use crate::template::{Launcher, Template};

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
    Ok((read_reports(control, records)?, link))
}

fn read_reports(control: UnixStream, records: &Path) -> Result<Init, Error> {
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
