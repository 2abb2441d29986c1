//! Logs in on an open connection, as far as the database's first ReadyForQuery.

use std::io;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use tokio::io::AsyncReadExt;

use crate::Error;
use crate::connect::{Connection, Duplex};
use crate::settings::{Binding, Settings};
use crate::startup::Parameters;
use crate::stream::{HEADER_BYTES, send};

/// The most that the database may send before it is ready for a query.
const LOGIN_BYTES_MAX: usize = 256 << 10;

pub struct Session {
    pub stream: Box<dyn Duplex>,
    /// The database's messages from AuthenticationOk to ReadyForQuery, which the program has yet to see.
    pub greeting: Vec<u8>,
}

pub async fn run(connection: Connection, settings: &Settings, requested: Parameters) -> Result<Session, Error> {
    let mut login = Login { connection, settings, received: Vec::new(), last: 0, disclosed: None };
    let parameters = merge(settings, requested);
    let pairs = parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    login.send(|out| frontend::startup_message(pairs, out)).await?;
    login.authenticate().await?;
    let accepted = login.last;
    // A database that does not exist, or a bad setting, is reported only after the password is accepted.
    while !matches!(login.receive().await?, Message::ReadyForQuery(_)) {}
    Ok(Session { stream: login.connection.stream, greeting: login.received.split_off(accepted) })
}

/// The program's settings go over the URL's, since it could `SET` them a moment later anyway.
fn merge(settings: &Settings, mut requested: Parameters) -> Parameters {
    for (name, value) in &settings.parameters {
        match requested.get_mut(name) {
            Some(options) if name == "options" => *options = format!("{value} {options}"),
            Some(_) => {}
            None => drop(requested.insert(name.clone(), value.clone())),
        }
    }
    requested.extend([("user".into(), settings.user.clone()), ("database".into(), settings.database.clone())]);
    requested
}

struct Login<'a> {
    connection: Connection,
    settings: &'a Settings,
    received: Vec<u8>,
    /// Where the latest message starts in `received`.
    last: usize,
    /// The password, while a refusal could quote it. Hiding it in other errors would confirm a guess that a program
    /// had put in one of its settings.
    disclosed: Option<&'a str>,
}

impl<'a> Login<'a> {
    async fn authenticate(&mut self) -> Result<(), Error> {
        match self.receive().await? {
            Message::AuthenticationSasl(offer) => {
                let mechanisms: Vec<_> = offer.mechanisms().collect().map_err(malformed)?;
                self.scram(&mechanisms).await?;
            }
            _ if self.settings.channel_binding == Binding::Require => return Err(Error::NoChannelBinding),
            Message::AuthenticationOk => return Ok(()),
            Message::AuthenticationMd5Password(challenge) => {
                let hash = md5_hash(self.settings.user.as_bytes(), self.password()?.as_bytes(), challenge.salt());
                self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
            }
            Message::AuthenticationCleartextPassword => {
                let password = self.password()?;
                self.disclosed = Some(password);
                self.send(|out| frontend::password_message(password.as_bytes(), out)).await?;
            }
            _ => return Err(Error::UnsupportedLogin),
        }
        let Message::AuthenticationOk = self.receive().await? else { return Err(out_of_turn()) };
        self.disclosed = None;
        Ok(())
    }

    async fn scram(&mut self, offered: &[&str]) -> Result<(), Error> {
        let wanted = self.settings.channel_binding;
        let (mechanism, binding) = match self.connection.end_point.take().filter(|_| wanted != Binding::Disable) {
            Some(hash) if offered.contains(&SCRAM_SHA_256_PLUS) => {
                (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
            }
            _ if wanted == Binding::Require => return Err(Error::NoChannelBinding),
            _ if !offered.contains(&SCRAM_SHA_256) => return Err(Error::UnsupportedLogin),
            // Saying that binding was possible lets the database notice that its offer was removed on the way.
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        let mut scram = ScramSha256::new(self.password()?.as_bytes(), binding);
        self.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out)).await?;
        let Message::AuthenticationSaslContinue(challenge) = self.receive().await? else { return Err(out_of_turn()) };
        // Deriving the key takes milliseconds, for which other connections on this thread would stand still.
        let derived = tokio::task::spawn_blocking(move || scram.update(challenge.data()).map(|()| scram)).await;
        let mut scram = derived.map_err(|cause| Error::Lost(cause.into()))?.map_err(malformed)?;
        self.send(|out| frontend::sasl_response(scram.message(), out)).await?;
        let Message::AuthenticationSaslFinal(proof) = self.receive().await? else { return Err(out_of_turn()) };
        scram.finish(proof.data()).map_err(malformed)
    }

    fn password(&self) -> Result<&'a str, Error> {
        self.settings.password.as_deref().ok_or(Error::NoPassword)
    }

    async fn send(&mut self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<(), Error> {
        let mut message = BytesMut::new();
        encode(&mut message).map_err(malformed)?;
        send(&mut self.connection.stream, &message).await.map_err(Error::Lost)
    }

    /// The next message that is not a notice. Nothing is read past it, since what follows the login is the relay's.
    async fn receive(&mut self) -> Result<Message, Error> {
        loop {
            let mut header = [0; HEADER_BYTES];
            self.connection.stream.read_exact(&mut header).await.map_err(Error::Lost)?;
            let [_, length @ ..] = header;
            let size = (u32::from_be_bytes(length) as usize).saturating_add(1);
            self.last = self.received.len();
            if !(HEADER_BYTES..=LOGIN_BYTES_MAX - self.last).contains(&size) {
                return Err(Error::Protocol("a message of an impossible length".into()));
            }
            self.received.extend(header);
            self.received.resize(self.last + size, 0);
            let body = &mut self.received[self.last + HEADER_BYTES..];
            self.connection.stream.read_exact(body).await.map_err(Error::Lost)?;
            match Message::parse(&mut self.received[self.last..].into()).map_err(malformed)? {
                Some(Message::NoticeResponse(_)) => {}
                Some(Message::ErrorResponse(refusal)) => return Err(self.refused(&refusal)),
                message => return message.ok_or_else(out_of_turn),
            }
        }
    }

    fn refused(&self, refusal: &ErrorResponseBody) -> Error {
        let field = |kind| {
            let found = refusal.fields().find(|field| Ok(field.type_() == kind)).ok()??;
            Some(String::from_utf8_lossy(found.value_bytes()).into_owned())
        };
        // The message, its detail and its hint.
        let message = [b'M', b'D', b'H'].into_iter().filter_map(field).collect::<Vec<_>>().join("; ");
        let message = self.disclosed.map(|password| message.replace(password, "***")).unwrap_or(message);
        // The default is sqlserver_rejected_establishment_of_sqlconnection.
        Error::Refused { code: field(b'C').unwrap_or("08004".into()), message }
    }
}

fn malformed(cause: io::Error) -> Error {
    Error::Protocol(cause.to_string())
}

fn out_of_turn() -> Error {
    Error::Protocol("a message out of turn".into())
}
