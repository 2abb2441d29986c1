//! Dialling `/provider`, and the requests that open a scope.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt};
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Method, StatusCode};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use towline_wire::api::Slug;
use towline_wire::channel::{Mcp, Vault};
use towline_wire::endpoint::{Availability, Endpoint, ImageName};
use towline_wire::volume::{Reported, Volume};
use towline_wire::{Answer, Done, Frame};

use super::handlers::Handlers;
use super::inbox::body;
use super::outbox::Outbox;
use super::routes::{OpenedScope, Routes};
use super::socket;
use crate::client::ANSWER_WAIT_MAX;
use crate::{Client, Error, Result};

/// One WebSocket, which carries any number of containers. It closes when it and all that came from it are dropped.
#[derive(Clone)]
pub struct Connection {
    pub(super) outbox: Outbox,
    pub(super) routes: Routes,
    pub(super) handlers: Handlers,
}

impl Client {
    /// Opens the channel protocol, and checks that the server takes the token.
    pub async fn connect(&self) -> Result<Connection> {
        tokio::time::timeout(ANSWER_WAIT_MAX, self.dial()).await.map_err(Error::lost)?
    }

    async fn dial(&self) -> Result<Connection> {
        // Upgrading through the HTTP client gives both APIs the same TLS and proxy settings.
        let request = self
            .request(Method::GET, "/provider")
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, 13)
            .header(SEC_WEBSOCKET_KEY, generate_key());
        let response = self.open(request).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Error::Unexpected(format!("HTTP {} in place of a WebSocket", response.status())));
        }
        let (outbox, routes) = socket::spawn(response.upgrade().await.map_err(Error::lost)?).await;
        outbox.send(Frame::authorization(&self.token));
        let connection = Connection { outbox, routes, handlers: Handlers::default() };
        match connection.version().await {
            // The protocol's only answer to a bad token is to hang up, as a dying server does too.
            Err(lost @ Error::Disconnected(_)) => Err(match self.server().await {
                Err(Error::Refused(refusal)) if refusal.error == Slug::InvalidToken => refusal.into(),
                _ => lost,
            }),
            version => version.map(|_| connection),
        }
    }
}

impl Connection {
    /// Answers the MCP requests of the containers that are run from now on, or joined with `with_mcp`.
    ///
    /// `answer` gives one result or error, or for [`Mcp::Notifications`] any number. Its stream is dropped if the
    /// container gives the request up.
    pub fn serving_mcp<S>(mut self, answer: impl Fn(Mcp) -> S + Send + Sync + 'static) -> Self
    where
        S: Stream<Item = Answer> + Send + 'static,
    {
        self.handlers.mcp = Some(Arc::new(move |request| answer(request).boxed()));
        self
    }

    /// Answers the vault requests of the containers that are run from now on.
    ///
    /// `answer` gives the channel's whole response, with its tag.
    pub fn serving_vault<F>(mut self, answer: impl Fn(Vault) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Bytes> + Send + 'static,
    {
        self.handlers.vault = Some(Arc::new(move |request| answer(request).boxed()));
        self
    }

    /// The revision of the protocol that the server speaks.
    pub async fn version(&self) -> Result<String> {
        String::from_utf8(self.ask(Endpoint::Version).await?.into()).map_err(Error::unexpected)
    }

    /// Whether this account can run the server's image of this name. An empty digest matches any.
    pub async fn has_image(&self, name: &str, digest: &str) -> Result<bool> {
        let answer = self.ask(Endpoint::CheckImage(ImageName { name: name.into(), digest: digest.into() })).await?;
        let availability: Availability = serde_json::from_slice(&body(answer)?).map_err(Error::unexpected)?;
        Ok(availability == Availability::Available)
    }

    /// This account's volumes.
    pub async fn volumes(&self) -> Result<Vec<Volume>> {
        Ok(Reported::decode(&self.ask(Endpoint::ListVolumes).await?)?.0?)
    }

    /// The size in bytes of the largest volume that could be made.
    pub async fn volume_capacity(&self) -> Result<u64> {
        Ok(Reported::decode(&self.ask(Endpoint::VolumeCapacity).await?)?.0?)
    }

    /// False if there is not the capacity.
    pub async fn create_volume(&self, name: &str, bytes: u64) -> Result<bool> {
        Ok(Done::decode(&self.ask(Endpoint::CreateVolume { name: name.into(), bytes }).await?)?.0?)
    }

    /// False if it is mounted, and so was kept.
    pub async fn delete_volume(&self, name: &str) -> Result<bool> {
        Ok(Done::decode(&self.ask(Endpoint::DeleteVolume { name: name.into() }).await?)?.0?)
    }

    async fn ask(&self, endpoint: Endpoint) -> Result<Bytes> {
        self.open(&endpoint).answer.only().await
    }

    pub(super) fn open(&self, endpoint: &Endpoint) -> OpenedScope {
        self.routes.open_scope(&self.outbox, endpoint, self.handlers.clone())
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
