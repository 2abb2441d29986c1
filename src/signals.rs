//! The signals that ask a command to end.

use std::fmt;
use std::future::poll_fn;
use std::process::ExitCode;
use std::task::Poll;

use anyhow::{Context, Result};
use tokio::signal::unix::{self, SignalKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signal(SignalKind);

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ended by signal {}", self.number())
    }
}

impl std::error::Error for Signal {}

impl Signal {
    pub const INTERRUPT: Self = Self(SignalKind::interrupt());
    pub const HANGUP: Self = Self(SignalKind::hangup());

    /// Ctrl-C and Ctrl-\ reach every process that shares the terminal.
    pub fn is_from_keyboard(self) -> bool {
        self == Self::INTERRUPT || self.0 == SignalKind::quit()
    }

    pub fn number(self) -> i32 {
        self.0.as_raw_value()
    }

    /// As a shell reports it.
    pub fn exit_code(self) -> ExitCode {
        ExitCode::from(128 + self.number() as u8)
    }
}

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn listen() -> Result<Self> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()];
        // Listening would undo `nohup`. With no terminal to restore, a hangup may as well take its course.
        if crate::print::is_screen(std::io::stdout()) {
            kinds.push(SignalKind::hangup());
        }
        let listeners = kinds.into_iter().map(|kind| Ok((Signal(kind), unix::signal(kind)?)));
        listeners.collect::<Result<_>>().map(Self).context("cannot listen for signals")
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut listeners = self.0.iter_mut();
            let arrived =
                listeners.find_map(|(signal, listener)| listener.poll_recv(context).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Does `work`, unless a signal comes first. The error is then that [`Signal`].
    pub async fn unless<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            signal = self.next() => Err(signal.into()),
            result = work => result,
        }
    }
}
