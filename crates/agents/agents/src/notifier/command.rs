//! Runs the `notify` command. All that an agent has written reaches it on its standard input, and nowhere else.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const COMMAND_TIME_MAX: Duration = Duration::from_secs(30);

/// A command that fails is not run again, since it may have done its work.
pub(super) async fn run(command: &str, notification: &str) {
    match wait_for(command, notification).await {
        Ok(status) if status.success() => {}
        Ok(status) => tracing::warn!("the notify command failed ({status})"),
        Err(error) => tracing::warn!("the notify command failed: {error}"),
    }
}

async fn wait_for(command: &str, notification: &str) -> io::Result<ExitStatus> {
    let mut shell = Command::new("/bin/sh");
    // What it says on its standard error goes into the server's log.
    shell.args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).kill_on_drop(true);
    let mut child = shell.spawn()?;
    let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let mut input = child.stdin.take().expect("it is piped");
    let ran = async {
        // A command need not read it.
        input.write_all(format!("{notification}\n").as_bytes()).await.ok();
        drop(input);
        child.wait().await
    };
    tokio::time::timeout(COMMAND_TIME_MAX, ran).await.unwrap_or_else(|_| {
        group.map(|group| kill_process_group(group, Signal::KILL));
        Err(io::Error::other(format!("it was killed after {} s", COMMAND_TIME_MAX.as_secs())))
    })
}
