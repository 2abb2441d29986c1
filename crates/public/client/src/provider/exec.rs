//! Running a program in a container, and connecting to one of its ports.

use std::fmt;

use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::sync::oneshot;
use towline_wire::channel::{ClientChannel, Control, Exec, ExecOutput};

use super::inbox::body;
use super::outbox::{Responder, SUCCESS_TAG};
use super::{Connection, Container, Input, Tunnel};
use crate::{Error, Result, Streamed};

/// A program in the container. It runs until it exits or the scope ends, whichever of these parts are dropped.
#[non_exhaustive]
pub struct Process {
    pub input: Input,
    /// The last item is `Exited`, or an error.
    pub output: Streamed<ExecOutput>,
    pub control: Controller,
}

#[derive(Debug, Clone)]
pub struct Controller {
    connection: Connection,
    scope: u32,
    write_id: u32,
}

impl Container {
    /// Returns once the program has started, in `/workspace`.
    pub async fn exec(&self, exec: &Exec) -> Result<Process> {
        let request = |write_id| {
            let mut exec = exec.clone();
            exec.write_id = write_id;
            ClientChannel::Exec(exec)
        };
        let decode = |payload| match ExecOutput::decode(payload)? {
            ExecOutput::Failed(failure) => Err(Error::Failed(failure)),
            output => Ok(output),
        };
        let (write_id, responder, output) = self.open_both_ways(request, decode).await?;
        let input = Input::new(responder.map(Responder::finishing), SUCCESS_TAG, self.ended.clone());
        let control = Controller { connection: self.connection.clone(), scope: self.scope, write_id };
        Ok(Process { input, output, control })
    }

    /// Connects to a port on the container's loopback.
    pub async fn connect(&self, port: u16) -> Result<Tunnel> {
        let request = |write_id| ClientChannel::Connect { write_id, port };
        let (_, responder, received) = self.open_both_ways(request, body).await?;
        Ok(Tunnel::new(received, Input::new(responder, SUCCESS_TAG, self.ended.clone())))
    }

    /// The first response says only that it worked. The server then asks for the input, before it sends more.
    async fn open_both_ways<T: Send + 'static>(
        &self,
        request: impl FnOnce(u32) -> ClientChannel,
        decode: fn(Bytes) -> Result<T>,
    ) -> Result<(u32, Option<Responder>, Streamed<T>)> {
        let Connection { outbox, routes, .. } = &self.connection;
        let (ask, asked) = oneshot::channel();
        let mut write_id = 0;
        let inbox = routes.open_channel(outbox, self.scope, Some(ask), |number| {
            write_id = number;
            request(number)
        });
        let mut responses = inbox.at_least_one(decode);
        responses.try_next().await?;
        Ok((write_id, asked.await.ok(), responses))
    }
}

impl Controller {
    /// Sends a signal or a terminal's new size at once. The future says whether the program was still there.
    pub fn send(&self, control: Control) -> impl Future<Output = Result<()>> + Send + use<> {
        let request = ClientChannel::Control { write_id: self.write_id, control };
        let answer = self.connection.routes.open_channel(&self.connection.outbox, self.scope, None, |_| request);
        async { body(answer.only().await?).map(drop) }
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").finish_non_exhaustive()
    }
}
