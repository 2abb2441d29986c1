//! Opens a connection to the database, with TLS if the settings and the database allow it.

use std::io;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use crate::settings::{Address, Settings, SslMode};
use crate::{Error, certificate, tls};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct Connection {
    pub stream: Box<dyn Duplex>,
    /// The hash of the database's certificate, to which SCRAM can bind the login.
    pub end_point: Option<Vec<u8>>,
}

pub struct Connector {
    pub settings: Settings,
    tls: Option<TlsConnector>,
}

impl Connector {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        // PostgreSQL never uses TLS on a Unix socket, and libpq ignores sslmode there.
        let wanted = matches!(settings.address, Address::Tcp(..)) && settings.ssl_mode != SslMode::Disable;
        Ok(Self { tls: wanted.then(|| tls::connector(&settings)).transpose()?, settings })
    }

    pub async fn connect(&self) -> Result<Connection, Error> {
        let unreachable = |cause| Error::Unreachable { address: self.settings.address.to_string(), cause };
        let (host, port) = match &self.settings.address {
            Address::Socket(path) => return UnixStream::connect(path).await.map(plain).map_err(unreachable),
            Address::Tcp(host, port) => (host.as_str(), *port),
        };
        let mut socket = dial(&self.settings, host, port).await.map_err(unreachable)?;
        let Some(tls) = &self.tls else { return Ok(plain(socket)) };
        let optional = self.settings.ssl_mode == SslMode::Prefer;
        if !offers_tls(&mut socket).await? {
            return if optional { Ok(plain(socket)) } else { Err(Error::NoTls) };
        }
        match secure(tls, host, socket).await {
            Err(_) if optional => dial(&self.settings, host, port).await.map(plain).map_err(unreachable),
            outcome => outcome.map_err(Error::Tls),
        }
    }
}

fn plain(stream: impl Duplex + 'static) -> Connection {
    Connection { stream: Box::new(stream), end_point: None }
}

async fn dial(settings: &Settings, host: &str, port: u16) -> io::Result<TcpStream> {
    let socket = match settings.ip {
        Some(ip) => TcpStream::connect((ip, port)).await?,
        None => TcpStream::connect((host, port)).await?,
    };
    socket.set_nodelay(true)?;
    settings.keepalive.apply(&socket)?;
    Ok(socket)
}

async fn offers_tls(socket: &mut TcpStream) -> Result<bool, Error> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(Error::Lost)?;
    // Exactly one byte is read: more, buffered now, would later pass for having come through TLS.
    match socket.read_u8().await.map_err(Error::Lost)? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        _ => Err(Error::Protocol("neither yes nor no to TLS".into())),
    }
}

async fn secure(tls: &TlsConnector, host: &str, socket: TcpStream) -> io::Result<Connection> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let stream = tls.connect(name, socket).await?;
    let end_point = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).and_then(certificate::end_point);
    Ok(Connection { stream: Box::new(stream), end_point })
}
