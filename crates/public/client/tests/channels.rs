//! The channel client against a peer that the test plays frame by frame.

use std::io;
use std::net::Ipv4Addr;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use towline_client::wire::channel::{ClientChannel, Control, Enqueued, Exec, ExecOutput, Fate, Mcp, ServerChannel};
use towline_client::wire::endpoint::Attach;
use towline_client::wire::{Answer, Failure, Frame, PIECE_BYTES_MAX};
use towline_client::{Client, Connection, Container, Error};

struct Peer {
    socket: WebSocketStream<TcpStream>,
    scope: u32,
}

impl Peer {
    async fn joined() -> (Self, Container) {
        Self::joined_through(|connection| connection).await
    }

    async fn joined_through(equip: impl FnOnce(Connection) -> Connection) -> (Self, Container) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let client = Client::new(format!("http://{}", listener.local_addr().unwrap()), "key").unwrap();
        let serve = async {
            let socket = tokio_tungstenite::accept_async(listener.accept().await.unwrap().0).await.unwrap();
            let mut peer = Self { socket, scope: 0 };
            assert_eq!(peer.next().await.token(), Some("key"));
            for payload in ["2.3.0".into(), ok(r#"{"id":"box"}"#)] {
                let Frame::Request { scope, .. } = peer.next().await else { panic!("expected a request") };
                peer.scope = scope;
                peer.send(Frame::Response { scope, payload }).await;
            }
            peer
        };
        tokio::join!(serve, async { equip(client.connect().await.unwrap()).attach(&Attach::new("box")).await.unwrap() })
    }

    async fn next(&mut self) -> Frame {
        loop {
            if let Message::Binary(bytes) = self.socket.next().await.unwrap().unwrap() {
                return Frame::decode(bytes).unwrap();
            }
        }
    }

    async fn send(&mut self, frame: Frame) {
        self.socket.send(Message::Binary(frame.encode())).await.unwrap();
    }

    async fn request(&mut self) -> (u32, ClientChannel) {
        let Frame::ChannelRequest { channel, payload, .. } = self.next().await else { panic!("expected a channel") };
        (channel, ClientChannel::decode(&payload).unwrap())
    }

    async fn respond(&mut self, channel: u32, payload: Bytes) {
        self.send(Frame::ChannelResponse { scope: self.scope, channel, payload }).await;
    }

    async fn finish(&mut self, channel: u32) {
        self.send(Frame::ChannelFinish { scope: self.scope, channel }).await;
    }

    async fn open(&mut self, payload: Bytes) {
        self.send(Frame::ChannelRequest { scope: self.scope, channel: 1, payload }).await;
    }

    /// The client's responses on the channel that was opened, up to its finish.
    async fn responses(&mut self) -> Vec<Bytes> {
        let mut responses = Vec::new();
        loop {
            match self.next().await {
                Frame::ChannelResponse { channel: 1, payload, .. } => responses.push(payload),
                Frame::ChannelFinish { channel: 1, .. } => return responses,
                other => panic!("expected a response, not {other:?}"),
            }
        }
    }

    /// Takes a write and answers it as the server would. Returns the pieces.
    async fn take_write(&mut self) -> Vec<Result<Bytes, Failure>> {
        let (channel, ClientChannel::Write { write_id, .. }) = self.request().await else { panic!("expected a write") };
        self.open(ServerChannel::WriteBytes { write_id }.encode()).await;
        let pieces: Vec<_> = self.responses().await.into_iter().map(|piece| Answer::decode(piece).unwrap().0).collect();
        let answer = pieces.iter().find(|piece| piece.is_err()).cloned().unwrap_or(Ok(Bytes::new()));
        self.respond(channel, Answer(answer).encode()).await;
        pieces
    }
}

fn ok(body: impl Into<Bytes>) -> Bytes {
    Answer(Ok(body.into())).encode()
}

#[tokio::test]
async fn a_large_write_goes_in_legal_pieces() {
    let (mut peer, container) = Peer::joined().await;
    let content = Bytes::from_iter((0..5 << 20).map(|index: u32| (index % 251) as u8));
    let (pieces, written) = tokio::join!(peer.take_write(), container.write("/f", stream::iter([Ok(content.clone())])));
    written.unwrap();
    let pieces: Vec<_> = pieces.into_iter().map(Result::unwrap).collect();
    assert!(pieces.iter().all(|piece| piece.len() <= PIECE_BYTES_MAX));
    assert!(pieces.concat() == content);
}

#[tokio::test]
async fn a_write_that_fails_or_is_dropped_aborts_and_does_not_pass_for_whole() {
    let (mut peer, container) = Peer::joined().await;
    let failing = stream::iter([Ok("half".into()), Err(io::Error::other("bad sector"))]);
    let (pieces, written) = tokio::join!(peer.take_write(), container.write("/f", failing));
    assert!(matches!(written, Err(Error::Content(error)) if error.to_string() == "bad sector"));
    assert!(matches!(&pieces[..], [Ok(_), Err(_)]));

    let mut dropped = Box::pin(container.write("/f", stream::pending()));
    assert!(futures_util::poll!(&mut dropped).is_pending());
    drop(dropped);
    assert!(matches!(&peer.take_write().await[..], [Err(_)]));
}

#[tokio::test]
async fn a_reader_that_is_dropped_or_stalls_fails_alone() {
    let (mut peer, container) = Peer::joined().await;
    drop(container.read("/dropped"));
    let stalled = container.read("/stalled");
    let attentive = container.read("/small");
    let channels = [peer.request().await.0, peer.request().await.0, peer.request().await.0];
    tokio::time::pause();
    let serve = async {
        for channel in [channels[0], channels[1]].repeat(6) {
            peer.respond(channel, ok(vec![0; PIECE_BYTES_MAX])).await;
        }
        peer.respond(channels[2], ok("small")).await;
        peer.finish(channels[2]).await;
    };
    assert_eq!(tokio::join!(serve, attentive.try_collect::<Vec<_>>()).1.unwrap(), ["small"]);
    assert!(matches!(stalled.try_collect::<Vec<_>>().await, Err(Error::Lagged)));
}

#[tokio::test]
async fn a_reader_that_holds_up_nobody_may_pause_for_long() {
    let (mut peer, container) = Peer::joined().await;
    let content = container.read("/large");
    let scope = peer.scope;
    let channel = peer.request().await.0;
    let (mut sink, messages) = peer.socket.split();
    tokio::time::pause();
    let piece = Frame::ChannelResponse { scope, channel, payload: ok(vec![0; PIECE_BYTES_MAX]) };
    let frames = std::iter::repeat_n(piece, 6).chain([Frame::ChannelFinish { scope, channel }]);
    let mut frames = stream::iter(frames).map(|frame| Ok(Message::Binary(frame.encode())));
    let read_late = async {
        let signs_of_life: Vec<_> = messages.take(2).try_collect().await.unwrap();
        assert!(signs_of_life.iter().all(Message::is_pong));
        content.try_collect::<Vec<_>>().await.unwrap().len()
    };
    assert_eq!(tokio::join!(sink.send_all(&mut frames), read_late).1, 6);
}

#[tokio::test]
async fn a_read_that_is_cut_short_says_why() {
    let (mut peer, container) = Peer::joined().await;
    let mut unserved = container.read("/a");
    let mut cut = container.read("/b");
    let channels = [peer.request().await.0, peer.request().await.0];
    peer.finish(channels[0]).await;
    peer.respond(channels[1], ok("half")).await;
    peer.send(Frame::Finish { scope: peer.scope }).await;
    assert!(matches!(unserved.next().await, Some(Err(Error::NotServed))));
    assert_eq!(cut.try_next().await.unwrap().unwrap(), "half");
    assert!(matches!(cut.next().await, Some(Err(Error::Ended))));

    let (peer, container) = Peer::joined().await;
    let mut lost = container.read("/c");
    drop(peer);
    assert!(matches!(lost.next().await, Some(Err(Error::Disconnected(_)))));
    container.ended().await;
}

#[tokio::test]
async fn messages_are_sent_in_call_order_and_a_dropped_container_stops() {
    let (mut peer, container) = Peer::joined().await;
    let _first = container.enqueue("one");
    let second = container.enqueue("two");
    drop(container);
    assert_eq!(peer.request().await.1, ClientChannel::Enqueue { prompt: "one".into() });
    assert_eq!(peer.request().await.1, ClientChannel::Enqueue { prompt: "two".into() });
    assert_eq!(peer.request().await.1, ClientChannel::Stop);
    assert!(second.await.is_err());

    let (mut peer, container) = Peer::joined().await;
    let fate = container.enqueue("three");
    let channel = peer.request().await.0;
    peer.respond(channel, Enqueued(Ok(Fate::Missed)).encode()).await;
    assert_eq!(fate.await.unwrap(), Fate::Missed);
}

#[tokio::test]
async fn an_unknown_server_channel_gets_a_bare_finish() {
    let (mut peer, _container) = Peer::joined().await;
    peer.open(Bytes::from_static(b"\x08key")).await;
    assert_eq!(peer.responses().await, [""; 0]);
}

#[tokio::test]
async fn each_half_of_a_database_connection_ends_by_itself() {
    let (mut peer, container) = Peer::joined().await;
    peer.open(ServerChannel::Postgres { connection: 7 }.encode()).await;
    let mut connection = container.next_database_connection().await.unwrap();
    let (second_half, request) = peer.request().await;
    assert_eq!(request, ClientChannel::Postgres { connection: 7 });

    connection.write_all(b"rows").await.unwrap();
    connection.shutdown().await.unwrap();
    assert_eq!(peer.responses().await, ["rows"]);

    for piece in ["que", "", "ry"] {
        peer.respond(second_half, piece.into()).await;
    }
    peer.finish(second_half).await;
    let mut heard = String::new();
    connection.read_to_string(&mut heard).await.unwrap();
    assert_eq!(heard, "query");
}

#[tokio::test]
async fn a_dropped_input_ends_and_a_dropped_tunnel_aborts() {
    let (mut peer, container) = Peer::joined().await;
    let accept = async |peer: &mut Peer| {
        let (write_id, _) = peer.request().await;
        peer.respond(write_id, ok("")).await;
        peer.open(ServerChannel::WriteBytes { write_id }.encode()).await;
        write_id
    };
    let exec = Exec::new(["cat"]);
    let (write_id, process) = tokio::join!(accept(&mut peer), container.exec(&exec));
    let mut process = process.unwrap();
    process.input.write_all(b"typed").await.unwrap();
    drop(process.input);
    assert_eq!(peer.responses().await, [ok("typed")]);
    drop(process.control.send(Control::Signal(2)));
    assert_eq!(peer.request().await.1, ClientChannel::Control { write_id, control: Control::Signal(2) });
    peer.respond(write_id, ExecOutput::Exited(130).encode()).await;
    assert_eq!(process.output.try_next().await.unwrap(), Some(ExecOutput::Exited(130)));

    drop(tokio::join!(accept(&mut peer), container.connect(80)).1.unwrap());
    assert!(matches!(&peer.responses().await[..], [last] if last[0] == 1));
}

#[tokio::test]
async fn questions_are_answered_but_never_with_more_than_the_server_takes() {
    let mcp = |request| match request {
        Mcp::CallTool(bytes) => stream::iter([Answer(Ok(vec![b' '; bytes.as_u64().unwrap() as usize].into()))]).boxed(),
        _ => stream::pending().boxed(),
    };
    let equip =
        |connection: Connection| connection.serving_mcp(mcp).serving_vault(async |vault| ok(vault.body().clone()));
    let (mut peer, _container) = Peer::joined_through(equip).await;
    peer.open(Bytes::from_static(b"\x08key")).await;
    assert_eq!(peer.responses().await, [ok("key")]);
    peer.open(ServerChannel::Mcp(Mcp::CallTool(2.into())).encode()).await;
    assert!(matches!(peer.request().await.1, ClientChannel::Cancellations));
    assert_eq!(peer.responses().await, [ok("  ")]);
    peer.open(ServerChannel::Mcp(Mcp::CallTool((4 << 20).into())).encode()).await;
    let refused = Answer::decode(peer.responses().await.remove(0)).unwrap().0.unwrap_err();
    assert!(refused.as_json().contains("over 4 MB"));

    for channel in 1..=33 {
        let payload = ServerChannel::Mcp(Mcp::Notifications).encode();
        peer.send(Frame::ChannelRequest { scope: peer.scope, channel, payload }).await;
    }
    assert_eq!(peer.responses().await, [""; 0]);
}
