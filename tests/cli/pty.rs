//! A command on a real pseudo-terminal, and the screen that a user would see.

use std::fs::File;
use std::io::{Read, Write};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::world::{PATIENCE, holds_in_order};

const ROWS: u16 = 50;
const COLUMNS: u16 = 70;

pub struct Pty {
    child: Child,
    master: File,
    seen: watch::Receiver<Seen>,
}

pub struct Seen {
    pub terminal: vt100::Parser,
    pub bytes: Vec<u8>,
}

impl Pty {
    pub fn spawn(command: Command) -> Self {
        Self::with_size(command, ROWS, COLUMNS)
    }

    pub fn with_size(mut command: Command, rows: u16, columns: u16) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave).env("TERM", "xterm");
        let control = || Ok(rustix::process::setsid().and(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))?);
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        let child = unsafe { command.pre_exec(control) }.spawn().unwrap();

        let (show, seen) = watch::channel(Seen { terminal: vt100::Parser::new(rows, columns, 0), bytes: Vec::new() });
        let mut output = master.try_clone().unwrap();
        let mut buffer = [0; 1 << 16];
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                show.send_modify(|seen| {
                    seen.terminal.process(&buffer[..length]);
                    seen.bytes.extend(&buffer[..length]);
                });
            }
        });
        Self { child, master, seen }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Only the command hears of it: the screen that is checked keeps its size.
    pub fn resize(&self, rows: u16, columns: u16) {
        tcsetwinsize(&self.master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    pub async fn wait(&mut self, what: &str, condition: impl Fn(&Seen) -> bool) {
        let met = matches!(tokio::time::timeout(PATIENCE, self.seen.wait_for(condition)).await, Ok(Ok(_)));
        assert!(met, "expected {what} on:\n{}", self.seen.borrow().terminal.screen().contents());
    }

    /// Waits until the screen holds these, in this order.
    pub async fn shows(&mut self, texts: &[&str]) {
        self.wait(&format!("{texts:?}"), |seen| holds_in_order(&seen.terminal.screen().contents(), texts)).await;
    }

    /// Checks the exit status and that the terminal is as it was. Returns the last screen, and all that was written.
    pub async fn exits(mut self, code: i32) -> (String, Vec<u8>) {
        let closed = tokio::time::timeout(PATIENCE, self.seen.wait_for(|_| false)).await.is_ok();
        let (screen, bytes) = {
            let seen = self.seen.borrow();
            (seen.terminal.screen().clone(), seen.bytes.clone())
        };
        assert!(closed, "the command did not end:\n{}", screen.contents());
        assert_eq!(self.child.wait().await.unwrap().code(), Some(code), "{}", screen.contents());
        assert!(tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON | LocalModes::ECHO));
        assert!(!screen.bracketed_paste() && !screen.hide_cursor() && !screen.contents().contains("ctrl-d"));
        (screen.contents(), bytes)
    }
}
