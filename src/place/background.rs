//! Starts a server that outlives the command which needed it.

use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use towline_settings::DataFolder;

use super::Announcement;

const LOG: &str = "server.log";

/// A longer log is emptied when a server is started.
const LOG_BYTES_MAX: u64 = 8 << 20;

const START_WAIT_MAX: Duration = Duration::from_secs(60);
/// A start that takes longer is told of.
const QUIET_WAIT: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(2);

pub async fn start(folder: &DataFolder) -> Result<Announcement> {
    folder.create()?;
    let began = Instant::now();
    let mut ours = None::<(tokio::process::Child, u64)>;
    let mut has_told = false;
    loop {
        if let Some(server) = Announcement::read(folder) {
            return Ok(server);
        }
        if began.elapsed() > START_WAIT_MAX {
            bail!("the server did not come up: see {}", folder.path().join(LOG).display());
        }
        if began.elapsed() > QUIET_WAIT && !std::mem::replace(&mut has_told, true) {
            crate::print::hint(format!("Still waiting for the server of {} to start…", folder.path().display()));
        }
        let exited = ours.as_mut().map(|(child, log_start)| (child.try_wait(), *log_start));
        // While the folder is in use, another command's server is starting, or an old one is exiting.
        match exited {
            None if !folder.is_in_use() => ours = Some(spawn(folder)?),
            Some((Ok(Some(_)), _)) if folder.is_in_use() => ours = None,
            Some((Ok(Some(_)), log_start)) => {
                let mut log = std::fs::File::open(folder.path().join(LOG))?;
                let mut said = String::new();
                log.seek(SeekFrom::Start(log_start))?;
                log.read_to_string(&mut said)?;
                bail!("could not start a server: {}", said.trim().trim_start_matches("error: "));
            }
            _ => {}
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

/// Also gives the place in the log at which its words begin.
fn spawn(folder: &DataFolder) -> Result<(tokio::process::Child, u64)> {
    let log = folder.private_file(LOG)?;
    if log.metadata()?.len() > LOG_BYTES_MAX {
        log.set_len(0)?;
    }
    let log_start = log.metadata()?.len();
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", "--background", "--data"]).arg(folder.path()).current_dir("/");
    // Each command sends its own shell's default model, which must not become that of every later shell.
    command.env_remove("TOWLINE_MODEL").stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    // A folder that has its owner's token keeps it. This shell's may be an account's, which must not become the owner's.
    if folder.kept_token()?.is_some() {
        command.env_remove("TOWLINE_TOKEN");
    }
    // SAFETY: setsid is a bare system call, which may be made between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    Ok((tokio::process::Command::from(command).spawn().context("could not start a server")?, log_start))
}
