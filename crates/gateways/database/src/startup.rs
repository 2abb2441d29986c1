//! The server's side of PostgreSQL's start-up, spoken to a program in the sandbox. Its input is untrusted.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::timeout;

use crate::Error;
use crate::stream::send;

/// The longest start-up message, as in PostgreSQL.
const STARTUP_BYTES_MAX: usize = 10_000;

/// How long a program may take to send its start-up message, or to read an error. PostgreSQL allows the same.
const STARTUP_TIME_MAX: Duration = Duration::from_secs(60);

/// A program may ask once for GSSAPI encryption and once for TLS.
const ENCRYPTION_REQUESTS_MAX: usize = 2;

/// The length and the code that begin every opening message.
const HEADER_BYTES: usize = 8;

/// The header, a process id and the four-byte key of protocol 3.0.
const CANCEL_BYTES: usize = 16;

const PROTOCOL_3_0: u32 = 3 << 16;
const CANCEL_REQUEST: u32 = 1234 << 16 | 5678;
const SSL_REQUEST: u32 = 1234 << 16 | 5679;
const GSSENC_REQUEST: u32 = 1234 << 16 | 5680;

/// The URL fixes these, so a program's own values are dropped. Every other parameter is a setting, which the database
/// checks against the user's rights.
const FIXED_PARAMETERS: [&str; 3] = ["user", "database", "replication"];

/// Marks a parameter as a request for an extension of the protocol.
const EXTENSION_PREFIX: &str = "_pq_.";

pub type Parameters = BTreeMap<String, String>;

pub enum Startup {
    Session(Parameters),
    /// A whole CancelRequest.
    Cancel(Vec<u8>),
    /// The program closed without asking for anything, as one does that waits for the port to open.
    Closed,
}

pub async fn read(sandbox: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<Startup, Error> {
    timeout(STARTUP_TIME_MAX, negotiate(sandbox)).await.map_err(|_| Error::BadStartup("no start-up message came"))?
}

/// Sends `error` as a fatal ErrorResponse, if the program is still there to take it.
pub async fn refuse(sandbox: &mut (impl AsyncWrite + Unpin), error: &Error) {
    let text = match error {
        Error::Refused { message, .. } => message.clone(),
        _ => format!("towline: {error}"),
    };
    let fields = format!("SFATAL\0VFATAL\0C{}\0M{text}\0\0", error.sqlstate());
    let _ = timeout(STARTUP_TIME_MAX, send(sandbox, &message(b'E', fields.as_bytes()))).await;
}

async fn negotiate(sandbox: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<Startup, Error> {
    for _ in 0..=ENCRYPTION_REQUESTS_MAX {
        let Ok(length) = sandbox.read_u32().await else { return Ok(Startup::Closed) };
        if !(HEADER_BYTES..=STARTUP_BYTES_MAX).contains(&(length as usize)) {
            return Err(Error::BadStartup("its first bytes are not PostgreSQL's protocol, without TLS"));
        }
        let code = sandbox.read_u32().await.map_err(cut_short)?;
        let mut body = vec![0; length as usize - HEADER_BYTES];
        sandbox.read_exact(&mut body).await.map_err(cut_short)?;
        match code {
            SSL_REQUEST | GSSENC_REQUEST => send(sandbox, b"N").await.map_err(cut_short)?,
            CANCEL_REQUEST if length as usize == CANCEL_BYTES => {
                return Ok(Startup::Cancel([&length.to_be_bytes()[..], &code.to_be_bytes(), &body].concat()));
            }
            version if version >> 16 == PROTOCOL_3_0 >> 16 => return accept(sandbox, version, &body).await,
            _ => return Err(Error::BadStartup("it does not speak version 3 of the protocol")),
        }
    }
    Err(Error::BadStartup("it kept asking for encryption"))
}

async fn accept(sandbox: &mut (impl AsyncWrite + Unpin), version: u32, body: &[u8]) -> Result<Startup, Error> {
    let mut parameters = parse(body).ok_or(Error::BadStartup("its start-up message is malformed"))?;
    let extensions: Vec<_> = parameters.extract_if(.., |name, _| name.starts_with(EXTENSION_PREFIX)).collect();
    // Every database and pooler speaks 3.0, and a program that asks for more must be ready to fall back to it.
    if version != PROTOCOL_3_0 || !extensions.is_empty() {
        let mut body = [PROTOCOL_3_0.to_be_bytes(), (extensions.len() as u32).to_be_bytes()].concat();
        body.extend(extensions.iter().flat_map(|(name, _)| name.bytes().chain([0])));
        send(sandbox, &message(b'v', &body)).await.map_err(cut_short)?;
    }
    parameters.retain(|name, _| !FIXED_PARAMETERS.iter().any(|fixed| name.eq_ignore_ascii_case(fixed)));
    Ok(Startup::Session(parameters))
}

/// Names and values that each end in a zero byte, and then one more.
fn parse(body: &[u8]) -> Option<Parameters> {
    let body = String::from_utf8_lossy(body);
    let mut rest = &*body;
    let mut parameters = Parameters::new();
    loop {
        let (name, after_name) = rest.split_once('\0')?;
        if name.is_empty() {
            return after_name.is_empty().then_some(parameters);
        }
        let (value, after_value) = after_name.split_once('\0')?;
        parameters.insert(name.into(), value.into());
        rest = after_value;
    }
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &((size_of::<u32>() + body.len()) as u32).to_be_bytes(), body].concat()
}

fn cut_short(_: std::io::Error) -> Error {
    Error::BadStartup("it left in the middle of its start-up message")
}
