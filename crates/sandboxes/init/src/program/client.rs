//! One HTTP/1 request to the agent program, on a connection of its own.

use std::fmt::Display;
use std::io;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HOST};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncWrite, join};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use towline_wire::Failure;

use super::failure;
use towline_link::protocol::{ANSWER_BYTES_MAX, FAILURE_BYTES_MAX};

/// What is quoted of an error's body that is not JSON.
const ERROR_TEXT_BYTES_MAX: usize = 4 << 10;

pub enum Error {
    Refused(Failure),
    /// The connection failed, perhaps because the program is exiting.
    Broken(String),
}

impl Error {
    pub fn broken(cause: impl Display) -> Self {
        Self::Broken(cause.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal,
            Error::Broken(cause) => failure(format!("broke off the call: {cause}")),
        }
    }
}

/// A 2xx answer. Dropping it closes the connection.
pub struct Response {
    pub body: Incoming,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Response {
    pub async fn whole(self) -> Result<Bytes, Error> {
        let body = Limited::new(self.body, ANSWER_BYTES_MAX).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                Error::Refused(failure(format!("sent an answer of over {} MiB", ANSWER_BYTES_MAX >> 20)))
            } else {
                Error::broken(error)
            }
        })?;
        Ok(body.to_bytes())
    }
}

/// A POST if there is a body, and else a GET. `written` is told when the whole request is in the program's socket.
pub async fn send(
    port: u16,
    route: &str,
    body: Option<Vec<u8>>,
    written: Option<oneshot::Sender<()>>,
) -> Result<Response, Error> {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map_err(Error::broken)?;
    socket.set_nodelay(true).map_err(Error::broken)?;
    let (reader, writer) = socket.into_split();
    let writer = Noticing { writer, started: false, written };
    let (mut requests, connection) = hyper::client::conn::http1::Builder::new()
        .title_case_headers(true)
        .handshake(TokioIo::new(join(reader, writer)))
        .await
        .map_err(Error::broken)?;
    let connection = AbortOnDropHandle::new(tokio::spawn(connection));

    let request = match body {
        Some(_) => http::Request::post(route).header(CONTENT_TYPE, "application/json"),
        None => http::Request::get(route),
    };
    let request = request.header(HOST, format!("127.0.0.1:{port}")).header(CONNECTION, "close");
    let request = request.body(Full::new(Bytes::from(body.unwrap_or_default()))).map_err(Error::broken)?;
    let (head, body) = requests.send_request(request).await.map_err(Error::broken)?.into_parts();
    let response = Response { body, _connection: connection };
    if head.status.is_success() {
        return Ok(response);
    }

    let body = response.whole().await.unwrap_or_default();
    let unchanged = Failure::decode(&body).ok().filter(|_| body.len() <= FAILURE_BYTES_MAX);
    Err(Error::Refused(unchanged.unwrap_or_else(|| {
        let text = String::from_utf8_lossy(&body[..body.len().min(ERROR_TEXT_BYTES_MAX)]);
        let error = if text.trim().is_empty() { head.status.to_string() } else { text.into_owned() };
        Failure::from_value(&json!({ "kind": "agent", "status": head.status.as_u16(), "error": error }))
    })))
}

/// hyper buffers a request whose body is at hand as a whole, so its first flush after a write is the request's end.
struct Noticing {
    writer: OwnedWriteHalf,
    started: bool,
    written: Option<oneshot::Sender<()>>,
}

impl AsyncWrite for Noticing {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.started = true;
        Pin::new(&mut self.writer).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.writer).poll_flush(context))?;
        if self.started
            && let Some(written) = self.written.take()
        {
            let _ = written.send(());
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(context)
    }
}
