//! Lines from stdin. It reads only what is there already, so no line is ever held by a thread when the view ends.

use std::collections::VecDeque;
use std::future::pending;
use std::io::{self, Stdin};
use std::mem;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::typed::{self, TEXT_BYTES_MAX};

/// How much is read at once.
const READ_BYTES: usize = 16 << 10;
/// Blank lines may come without end.
const BLANK_READS_MAX: usize = 64;

pub struct Input {
    /// None for a file, which is always ready.
    readiness: Option<AsyncFd<Stdin>>,
    lines: VecDeque<String>,
    partial: Vec<u8>,
    ended: bool,
}

impl Input {
    pub fn open() -> Self {
        // SAFETY: nothing in this program closes or replaces its stdin.
        let readiness = unsafe { AsyncFd::register_with_interest(io::stdin(), Interest::READABLE) }.ok();
        Self { readiness, lines: VecDeque::new(), partial: Vec::new(), ended: false }
    }

    /// The next line that is not blank. After the last one, it never returns.
    pub async fn line(&mut self) -> String {
        loop {
            if let Some(line) = self.lines.pop_front() {
                return line;
            }
            if self.read() {
                tokio::task::yield_now().await;
                continue;
            }
            match &self.readiness {
                Some(readiness) if !self.ended => match readiness.readable().await {
                    Ok(mut ready) => ready.clear_ready(),
                    Err(_) => self.ended = true,
                },
                _ => pending().await,
            }
        }
    }

    pub fn ready_line(&mut self) -> Option<String> {
        let mut reads = 0..BLANK_READS_MAX;
        while self.lines.is_empty() && reads.next().is_some() && self.read() {}
        self.lines.pop_front()
    }

    /// What has come and has not been handed out, with any unfinished line.
    pub fn rest(mut self) -> Vec<String> {
        self.read();
        self.end_line();
        self.lines.into()
    }

    /// False when there is nothing to read now.
    fn read(&mut self) -> bool {
        let stdin = io::stdin();
        let ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
        if self.ended || !ready || !is_foreground() {
            return false;
        }
        let mut bytes = [0; READ_BYTES];
        match rustix::io::read(&stdin, &mut bytes) {
            Err(rustix::io::Errno::INTR | rustix::io::Errno::AGAIN) => {}
            Ok(0) | Err(_) => {
                self.ended = true;
                self.end_line();
            }
            Ok(length) => {
                for piece in bytes[..length].split_inclusive(|&byte| byte == b'\n') {
                    self.partial.extend(piece);
                    if piece.ends_with(b"\n") || self.partial.len() > TEXT_BYTES_MAX {
                        self.end_line();
                    }
                }
            }
        }
        true
    }

    fn end_line(&mut self) {
        let line = typed::clean(&String::from_utf8_lossy(&mem::take(&mut self.partial)));
        self.lines.extend(Some(line.trim().to_owned()).filter(|line| !line.is_empty()));
    }
}

/// False for a background job, which would get SIGTTIN if it read its terminal.
pub fn is_foreground() -> bool {
    rustix::termios::tcgetpgrp(io::stdin()).ok().is_none_or(|foreground| foreground == rustix::process::getpgrp())
}
