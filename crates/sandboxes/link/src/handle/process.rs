//! A program in the sandbox whose input and output pass through as they come.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use tokio::sync::Mutex;
use towline_wire::Failure;
use towline_wire::channel::{Control, Exec, ExecOutput};

use super::answers::Answers;
use super::{Link, Pipe};
use crate::Result;
use crate::protocol::{self, LinkError, OUTPUT_BYTES_MAX, Request, Sender};

/// Linux's signal numbers.
const SIGNALS: RangeInclusive<i32> = 1..=64;

#[derive(Debug)]
pub struct Process {
    /// Closing it is the end of input.
    pub input: Pipe,
    pub output: Output,
    pub control: Controller,
}

/// Dropping it before its end hangs up on the program, and then kills it with its descendants.
pub struct Output(Option<Running>);

/// Dropping it cancels the call.
struct Running {
    answers: Answers,
    _controls: Arc<Mutex<Sender>>,
    /// Without this, closing the input would cancel its stream, with what is still on the way.
    _input: Answers,
}

#[derive(Clone)]
pub struct Controller(Weak<Mutex<Sender>>);

impl Link {
    /// Starts a program in `/workspace`, with no timeout.
    pub async fn spawn(&self, exec: &Exec) -> Result<Process> {
        // The two streams share a slot, since their bulk goes opposite ways.
        let slot = self.slot()?;
        let (controls, mut answers) = self.call_in(slot.clone(), &Request::Spawn(Cow::Borrowed(exec)))?;
        let id = answers.value().await;
        self.0.process_limit.note(&id);
        let (input, _input) = self.pipe_in(slot, &Request::Input { id: id? })?;
        let _controls = Arc::new(Mutex::new(controls));
        let control = Controller(Arc::downgrade(&_controls));
        Ok(Process { input, output: Output(Some(Running { answers, _controls, _input })), control })
    }
}

impl Output {
    /// The last is `Exited` or `Failed`. Cancel-safe.
    pub async fn next(&mut self) -> Option<ExecOutput> {
        let answers = &mut self.0.as_mut()?.answers;
        let message = answers.required(1 + OUTPUT_BYTES_MAX).await;
        let decode = |message| ExecOutput::decode(message).map_err(|_| answers.broken("output does not decode"));
        let output = message.and_then(decode).unwrap_or_else(|error| ExecOutput::Failed(error.into()));
        if matches!(output, ExecOutput::Exited(_) | ExecOutput::Failed(_)) {
            self.0 = None;
        }
        Some(output)
    }
}

impl Controller {
    /// A signal goes to the terminal's foreground job, or else to the program's process group. Without a terminal a
    /// resize does nothing. Neither waits for input or output that is stalled.
    pub async fn send(&self, control: Control) -> Result<()> {
        if let Control::Signal(number) = control
            && !SIGNALS.contains(&number)
        {
            let error = format!("there is no signal {number}: use {} to {}", SIGNALS.start(), SIGNALS.end());
            return Err(Failure::new("command", error).into());
        }
        let ended = || LinkError::from(Failure::new("command", "the program has ended"));
        let controls = self.0.upgrade().ok_or_else(ended)?;
        controls.lock().await.send(protocol::json(&control)).await.map_err(|_| ended())
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").finish_non_exhaustive()
    }
}

impl fmt::Debug for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").finish_non_exhaustive()
    }
}
