//! Starts the proxy's children, and reaps them and every orphan. Both happen on the main thread, so a child is
//! always on record before it can be reaped.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use rustix::process::WaitOptions;
use tokio::signal::unix::Signal;
use tokio::sync::watch;

use super::Breach;
use super::output::Output;
use crate::{Sandbox, WORKSPACE, lock, threads};
use towline_link::protocol::End;

/// The nice value that every command starts with, so that it never keeps the proxy from answering.
const COMMAND_NICE: i32 = 10;
/// Makes a process the kernel's first choice when memory runs out.
const OOM_SCORE_FIRST: &[u8] = b"1000";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Shell,
    Program,
}

pub struct Child {
    pub pid: i32,
    pub exit: Exit,
    pub output: Output,
}

#[derive(Clone)]
pub struct Exit(watch::Receiver<Option<End>>);

impl Exit {
    pub async fn wait(&mut self) -> End {
        self.0.wait_for(Option::is_some).await.ok().and_then(|end| *end).unwrap_or(End::Killed)
    }
}

pub struct Processes {
    env: Vec<(String, String)>,
    /// The proxy's own score file, and the value to put back in it.
    oom_score: Option<(File, Vec<u8>)>,
    exits: Mutex<HashMap<i32, watch::Sender<Option<End>>>>,
    /// The shells of commands that have no outcome yet, each with the limit that it ran into.
    pub commands: Mutex<HashMap<i32, Option<Breach>>>,
    /// Whether any process but the proxy exists. The limits sleep while none does.
    pub exist: watch::Sender<bool>,
}

impl Processes {
    pub fn new(env: Vec<(String, String)>, oom_score_adj: Option<File>) -> Self {
        let own_score = || fs::read("/proc/self/oom_score_adj").unwrap_or_else(|_| b"0".to_vec());
        Self {
            env,
            oom_score: oom_score_adj.map(|file| (file, own_score())),
            exits: Mutex::default(),
            commands: Mutex::default(),
            exist: watch::Sender::new(false),
        }
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

impl Sandbox {
    /// Starts `command` as [`Self::prepare`] leaves it, with both its outputs in one pipe.
    pub fn spawn(&self, mut command: Command, role: Role) -> io::Result<Child> {
        self.prepare(&mut command, role)?;
        let (output, writer) = Output::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let (pid, exit) = self.launch(command)?;
        Ok(Child { pid, exit, output })
    }

    /// Gives `command` the container's variables, a session of its own and, unless it has a folder, `/workspace`.
    pub fn prepare(&self, command: &mut Command, role: Role) -> io::Result<()> {
        fs::create_dir_all(WORKSPACE).map_err(|error| io::Error::other(format!("{WORKSPACE}: {error}")))?;
        command.env_clear().envs(self.processes.env.iter().cloned());
        if command.get_current_dir().is_none() {
            command.current_dir(WORKSPACE);
        }
        let detach = move || {
            // Not rustix's, which takes the result for a process id. gVisor returns 0.
            // SAFETY: `setsid` has no preconditions.
            if unsafe { libc::setsid() } < 0 {
                return Err(io::Error::last_os_error());
            }
            // It fails only where the server itself is nicer than this.
            let _ = rustix::process::setpriority_process(None, COMMAND_NICE);
            if role == Role::Shell {
                // Orphans then stay beneath the shell, where a kill finds them. Older gVisor cannot do this, and there
                // a kill misses an orphan that has left the session.
                match rustix::process::set_child_subreaper(Some(rustix::process::getpid())) {
                    Ok(()) | Err(Errno::INVAL) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Ok(())
        };
        // SAFETY: `detach` only makes system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(detach) };
        Ok(())
    }

    pub fn launch(&self, mut command: Command) -> io::Result<(i32, Exit)> {
        let processes = &self.processes;
        if !*processes.exist.borrow() {
            self.disk.resume();
            threads::start_standby();
        }
        // The child inherits the score. It cannot set its own, being non-dumpable until it execs.
        if let Some((file, _)) = &processes.oom_score {
            let _ = file.write_at(OOM_SCORE_FIRST, 0);
        }
        let spawned = command.spawn();
        if let Some((file, own_score)) = &processes.oom_score {
            let _ = file.write_at(own_score, 0);
        }

        let pid = spawned?.id() as i32;
        let (announce, exit) = watch::channel(None);
        lock(&processes.exits).insert(pid, announce);
        processes.exist.send_replace(true);
        Ok((pid, Exit(exit)))
    }
}

pub async fn reap(sandbox: Arc<Sandbox>, mut child_signals: Signal) {
    let processes = &sandbox.processes;
    while child_signals.recv().await.is_some() {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let end = status.exit_status().map(End::Exited).or(status.terminating_signal().map(End::Signalled));
                    // With neither, a child that asked to be traced has only stopped.
                    if end.is_some()
                        && let Some(announce) = lock(&processes.exits).remove(&pid.as_raw_pid())
                    {
                        announce.send_replace(end);
                    }
                }
                Err(Errno::CHILD) => {
                    processes.exist.send_replace(false);
                    break;
                }
                Ok(None) | Err(_) => break,
            }
            // Orphans can die as fast as they are reaped.
            tokio::task::consume_budget().await;
        }
    }
}

/// Keeps the launcher's descriptors, signal settings and umask from reaching commands.
///
/// With no handler installed, the kernel also discards every signal that a command sends to PID 1.
pub fn clear_inheritance() -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse::<i32>() {
            // SAFETY: setting this flag neither closes the descriptor nor disturbs its owner.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    // SAFETY: no handler is installed, the set is initialised before it is read, and no other thread exists yet.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            // The standard library gives children the default for SIGPIPE again.
            libc::signal(signal, if signal == libc::SIGPIPE { libc::SIG_IGN } else { libc::SIG_DFL });
        }
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
    Ok(())
}
