//! The proxy's ends of a program's standard streams: three pipes, or a terminal.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use bytes::Bytes;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, SpecialCodeIndex, Winsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use towline_wire::channel::TerminalSize;

use towline_link::protocol::OUTPUT_BYTES_MAX;

/// A pipe's end, or a terminal's master.
#[derive(Clone)]
pub struct Descriptor(Arc<AsyncFd<OwnedFd>>);

impl Descriptor {
    fn new(descriptor: impl Into<OwnedFd>) -> io::Result<Self> {
        let descriptor = descriptor.into();
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        // SAFETY: an `OwnedFd` stays open and the same for as long as it is owned, and nothing here replaces it.
        let registered = unsafe { AsyncFd::register(descriptor) }?;
        Ok(Self(Arc::new(registered)))
    }

    /// `None` at the end. Cancel-safe, and holds no buffer while it waits.
    pub async fn read(&self) -> Option<Bytes> {
        self.0.async_io(Interest::READABLE, |_| self.try_read()).await.ok().filter(|bytes| !bytes.is_empty())
    }

    /// `None` if nothing is there now.
    pub fn read_waiting(&self) -> Option<Bytes> {
        self.try_read().ok().filter(|bytes| !bytes.is_empty())
    }

    fn try_read(&self) -> io::Result<Bytes> {
        let mut buffer = Vec::with_capacity(OUTPUT_BYTES_MAX);
        rustix::io::read(&*self.0, rustix::buffer::spare_capacity(&mut buffer))?;
        Ok(buffer.into())
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let written = self.0.async_io(Interest::WRITABLE, |end| Ok(rustix::io::write(end, bytes)?)).await?;
            bytes = &bytes[written..];
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Terminal {
    master: Descriptor,
    /// Held so that the master never reports a hang-up, which cannot be waited past, while the program runs.
    _slave: Arc<OwnedFd>,
}

impl Terminal {
    /// The kernel sends SIGWINCH to the foreground job.
    pub fn resize(&self, TerminalSize { rows, columns }: TerminalSize) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = termios::tcsetwinsize(&*self.master.0, size);
    }

    pub fn foreground_group(&self) -> Option<i32> {
        termios::tcgetpgrp(&*self.master.0).ok().map(|group| group.as_raw_pid())
    }

    /// What to type to end the input. In the middle of a line, the first EOF character only ends that line.
    pub fn end_of_input(&self, mid_line: bool) -> Vec<u8> {
        let Ok(modes) = termios::tcgetattr(&*self.master.0) else { return Vec::new() };
        let twice = mid_line && modes.local_modes.contains(LocalModes::ICANON);
        vec![modes.special_codes[SpecialCodeIndex::VEOF]; 1 + usize::from(twice)]
    }
}

pub struct Streams {
    pub stdout: Descriptor,
    /// `None` on a terminal, which has one output for both.
    pub stderr: Option<Descriptor>,
    pub terminal: Option<Terminal>,
}

impl Streams {
    /// Gives `command` the other ends, and returns standard input apart. It must be set to start a session already.
    pub fn attach(command: &mut Command, size: Option<TerminalSize>) -> io::Result<(Descriptor, Self)> {
        let Some(size) = size else {
            let stdin = io::pipe()?;
            let stdout = io::pipe()?;
            let stderr = io::pipe()?;
            command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1);
            let stdout = Descriptor::new(stdout.0)?;
            let stderr = Some(Descriptor::new(stderr.0)?);
            return Ok((Descriptor::new(stdin.1)?, Self { stdout, stderr, terminal: None }));
        };
        let (master, slave) = open_terminal().map_err(|error| io::Error::other(format!("no terminal: {error}")))?;
        command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave.try_clone()?);
        // SAFETY: this makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)) };
        let master = Descriptor::new(master)?;
        let terminal = Terminal { master: master.clone(), _slave: Arc::new(slave) };
        terminal.resize(size);
        Ok((master.clone(), Self { stdout: master, stderr: None, terminal: Some(terminal) }))
    }

    /// Keeps reading pipes while a background process holds them, so that it neither blocks nor gets SIGPIPE.
    /// A terminal is closed instead.
    pub fn discard_rest(self) {
        if let Some(stderr) = self.stderr {
            for pipe in [self.stdout, stderr] {
                tokio::spawn(async move { while pipe.read().await.is_some() {} });
            }
        }
    }
}

fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
    // So that backspace erases a whole character.
    let mut modes = termios::tcgetattr(&slave)?;
    modes.input_modes |= termios::InputModes::IUTF8;
    termios::tcsetattr(&slave, termios::OptionalActions::Now, &modes)?;
    Ok((master, slave))
}
