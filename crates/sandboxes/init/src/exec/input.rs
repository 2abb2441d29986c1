//! The standard input of spawned programs, which comes on a call of its own.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::stdio::{Descriptor, Terminal};
use crate::call::Call;
use crate::lock;
use crate::process::Exit;
use towline_link::Result;
use towline_link::protocol::{Receiver, Shape};

pub struct Input {
    pub descriptor: Descriptor,
    pub terminal: Option<Terminal>,
    pub exit: Exit,
}

/// The inputs of the programs whose `Input` call has not arrived yet.
#[derive(Default)]
pub struct Inputs {
    next_id: AtomicU64,
    waiting: Mutex<HashMap<u64, Input>>,
}

impl Inputs {
    pub(super) fn offer(&self, input: Input) -> u64 {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        lock(&self.waiting).insert(id, input);
        id
    }

    pub(super) fn take(&self, id: u64) -> Option<Input> {
        lock(&self.waiting).remove(&id)
    }

    pub async fn feed(&self, call: &mut Call, id: u64) -> Result<()> {
        if let Some(mut input) = self.take(id) {
            tokio::select! {
                _ = copy(&mut call.input, &input.descriptor, input.terminal.as_ref()) => {}
                _ = input.exit.wait() => {}
            }
        }
        // A program need not read all its input, so the rest is no error.
        while call.input.next(Shape::Flowing).await?.is_some() {}
        Ok(())
    }
}

async fn copy(from: &mut Receiver, to: &Descriptor, terminal: Option<&Terminal>) -> io::Result<()> {
    let mut mid_line = false;
    while let Ok(Some(bytes)) = from.next(Shape::Flowing).await
        && let Some(last) = bytes.last()
    {
        mid_line = !b"\r\n".contains(last);
        to.write_all(&bytes).await?;
    }
    to.write_all(&terminal.map(|terminal| terminal.end_of_input(mid_line)).unwrap_or_default()).await
}
