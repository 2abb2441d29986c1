//! The exec, control and connect channels: running a program in a container, controlling it, and connecting to a port
//! there.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::future::{BoxFuture, Shared};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::oneshot;
use towline_link::{Connection, Controller, Link, Pipe, Process};
use towline_wire::channel::{Control, Exec, ExecOutput, ServerChannel};
use towline_wire::{Answer, Failure};

use super::files::pieces;
use super::scope::{ByteStream, Channel};

/// Resolves once the program has started, so that a control may be sent right behind its exec.
type Started = Shared<BoxFuture<'static, Option<Controller>>>;

#[derive(Default)]
pub(super) struct Programs(HashMap<u32, Weak<Started>>);

impl Programs {
    pub fn exec(&mut self, channel: Channel, link: Link, exec: Exec) -> impl Future<Output = ()> + use<> {
        let (report, started) = oneshot::channel();
        let started = Arc::new(started.map(Result::ok).boxed().shared());
        self.0.retain(|_, running| running.strong_count() > 0);
        self.0.insert(exec.write_id, Arc::downgrade(&started));
        async move {
            if let Err(failure) = run(&channel, &link, &exec, report).await {
                channel.respond(ExecOutput::Failed(failure).encode()).await;
            }
            drop(started);
            channel.finish().await;
        }
    }

    pub fn control(&self, channel: Channel, write_id: u32, control: Control) -> impl Future<Output = ()> + use<> {
        let started = self.0.get(&write_id).and_then(Weak::upgrade).map(|started| Started::clone(&started));
        async move {
            let sent = async {
                let unknown = || Failure::new("not-found", "no program with that id is running");
                let controller = started.ok_or_else(unknown)?.await.ok_or_else(unknown)?;
                Ok(controller.send(control).await.map(|()| Bytes::new())?)
            };
            channel.answer(Answer(sent.await).encode()).await;
        }
    }
}

async fn run(channel: &Channel, link: &Link, exec: &Exec, report: oneshot::Sender<Controller>) -> Result<(), Failure> {
    let Process { input, mut output, control } = link.spawn(exec).await?;
    report.send(control).ok();
    channel.respond(ExecOutput::Stdout(Bytes::new()).encode()).await;
    let stdin = channel.scope.open_stream(ServerChannel::WriteBytes { write_id: exec.write_id }).await;
    let forward_output = async {
        while let Some(piece) = output.next().await {
            channel.respond(piece.encode()).await;
        }
    };
    tokio::select! {
        () = forward_output => Ok(()),
        () = feed(&stdin, input).then(|()| std::future::pending()) => Ok(()),
        aborted = stdin.failed() => Err(aborted),
    }
}

/// What comes after the other end has stopped reading is thrown away.
async fn feed(from: &ByteStream, to: Pipe) {
    let mut to = Some(to);
    while let Ok(Some(piece)) = from.next().await {
        if let Some(pipe) = &mut to
            && pipe.send(piece).await.is_err()
        {
            to = None;
        }
    }
}

pub(super) async fn connect(channel: Channel, link: Link, write_id: u32, port: u16) {
    let Connection { from_container, to_container } = match link.dial(port).await {
        Ok(connection) => connection,
        Err(error) => return channel.answer(Answer(Err(error.into())).encode()).await,
    };
    channel.respond(Answer(Ok(Bytes::new())).encode()).await;
    let sent = channel.scope.open_stream(ServerChannel::WriteBytes { write_id }).await;
    // The container may finish sending first, and read on.
    let received = pieces(Ok(from_container)).take_until(sent.failed());
    let aborted = stream::once(async { sent.failed().now_or_never().map(Err) }).filter_map(std::future::ready);
    let fed = async {
        tokio::select! {
            () = feed(&sent, to_container) => {}
            _ = sent.failed() => {}
        }
    };
    tokio::join!(channel.relay(received.chain(aborted)), fed);
}
