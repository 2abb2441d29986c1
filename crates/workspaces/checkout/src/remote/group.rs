//! Runs a program in a process group that outlives neither the future nor this process.

use std::io;
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Child;

/// How much is kept of each output stream. A remote can make git print without end.
const OUTPUT_BYTES_MAX: u64 = 16 << 10;

/// Git's helpers survive git, and a parent-death signal reaches only a direct child. So the group's leader is a shell
/// that kills the group when its input ends, which the kernel sees to however this process dies.
struct Group {
    leader: Child,
}

impl Group {
    fn new() -> io::Result<Self> {
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell.args(["-c", "read -r line; kill -s KILL 0"]).env_clear().current_dir("/").process_group(0);
        Ok(Self { leader: shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()? })
    }

    /// The leader is not reaped while the group lives, so this id cannot have passed to another process.
    fn id(&self) -> Pid {
        self.leader.id().and_then(|id| Pid::from_raw(id as i32)).expect("the leader has not been waited for")
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The leader would do this too, but perhaps only after git's folder has been removed.
        let _ = kill_process_group(self.id(), Signal::KILL);
    }
}

pub async fn output(command: Command) -> io::Result<Output> {
    let group = Group::new()?;
    let mut command = tokio::process::Command::from(command);
    command.process_group(group.id().as_raw_pid()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let stdout = child.stdout.take().expect("it is piped");
    let stderr = child.stderr.take().expect("it is piped");
    let (status, stdout, stderr) = tokio::try_join!(child.wait(), beginning(stdout), beginning(stderr))?;
    Ok(Output { status, stdout, stderr })
}

async fn beginning(mut stream: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut kept = Vec::new();
    (&mut stream).take(OUTPUT_BYTES_MAX).read_to_end(&mut kept).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(kept)
}
