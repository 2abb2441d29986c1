//! A sandbox's PID 1, seen from the server. When it has ended, so has every process of its namespace.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use towline_runtime::{During, Error};

/// How long a killed sandbox of an earlier server may take to go. Only a hung disk makes it slow.
const ORPHAN_WAIT: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

/// A child of this process. Dropping it kills it, and blocks until it is reaped.
pub(crate) struct Process {
    pid: Pid,
    pidfd: OwnedFd,
}

impl Process {
    pub fn adopt(pid: i32) -> Result<Process, Error> {
        let pid = Pid::from_raw(pid).ok_or_else(|| Error::NotUp(format!("the launcher reported process {pid}")))?;
        // The id cannot have been reused, since only this process can reap the child.
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).during("watch the sandbox's process").inspect_err(|_| {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
            let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED));
        })?;
        Ok(Process { pid, pidfd })
    }

    pub fn kill(&self) {
        // It fails only if the process has gone already.
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    pub fn watch(&self) -> Result<AsyncFd<BorrowedFd<'_>>, Error> {
        // SAFETY: the borrow keeps the descriptor open and unchanged.
        unsafe { AsyncFd::register_with_interest(self.pidfd.as_fd(), Interest::READABLE) }
            .during("watch the sandbox's process")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let _ = retry_on_intr(|| waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED));
    }
}

/// The fields are dropped in this order, so the record outlasts the process.
pub(crate) struct Init {
    pub process: Process,
    _record: Record,
}

struct Record(PathBuf);

impl Init {
    /// Takes charge of a child, and notes it in `records` for the next server, in case this one is killed.
    pub fn adopt(pid: i32, records: &Path) -> Result<Init, Error> {
        let process = Process::adopt(pid)?;
        let record = records.join(identity(process.pid).during("identify the sandbox's process")?);
        fs::File::create(&record).during_at("create", &record)?;
        Ok(Init { process, _record: Record(record) })
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Ends the sandboxes that an earlier server noted in `records`. They end by themselves when their link closes, but
/// their files may not be touched until they have.
pub(crate) fn end_orphans(records: &Path) -> Result<(), Error> {
    for entry in fs::read_dir(records).during_at("list", records)? {
        let entry = entry.during_at("list", records)?;
        if let Some(pidfd) = entry.file_name().to_str().and_then(find) {
            let _ = pidfd_send_signal(&pidfd, Signal::KILL);
            retry_on_intr(|| poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&ORPHAN_WAIT)))
                .and_then(|ready| if ready == 0 { Err(rustix::io::Errno::TIMEDOUT) } else { Ok(()) })
                .during_at("end the earlier server's sandbox noted in", entry.path())?;
        }
        fs::remove_file(entry.path()).during_at("remove", entry.path())?;
    }
    Ok(())
}

fn find(recorded: &str) -> Option<OwnedFd> {
    let pid = Pid::from_raw(recorded.split('.').next()?.parse::<i32>().ok().filter(|pid| *pid > 0)?)?;
    // Opened before the comparison, so that the id cannot pass to another process after it.
    let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
    (identity(pid).ok()? == recorded).then_some(pidfd)
}

/// The process's id, its start time and the boot's id: together they are never reused.
fn identity(pid: Pid) -> std::io::Result<String> {
    /// `starttime` is field 22 of proc_pid_stat(5), and the fields after the name begin at 3.
    const START_TIME_FIELD: usize = 22 - 3;
    let pid = pid.as_raw_nonzero();
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let started = stat.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(START_TIME_FIELD));
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{pid}.{}.{}", started.ok_or(std::io::ErrorKind::InvalidData)?, boot.trim()))
}
