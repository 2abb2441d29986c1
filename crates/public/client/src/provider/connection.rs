//! Dialling `/provider`, and the requests that open a scope.

use std::fmt;

use bytes::Bytes;
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Method, StatusCode};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use towline_wire::api::Slug;
use towline_wire::endpoint::{Attach, Availability, Endpoint, ImageName, Run};
use towline_wire::volume::{Reported, Volume};
use towline_wire::{Done, Frame};

use super::container::body;
use super::outbox::Outbox;
use super::questions::Answerers;
use super::routes::{OpenedScope, Routes};
use super::{Container, socket};
use crate::client::ANSWER_WAIT_MAX;
use crate::{Client, Error, Result};

/// One WebSocket, which carries any number of containers. It closes when it and all that came from it are dropped.
#[derive(Clone)]
pub struct Connection {
    pub(super) outbox: Outbox,
    pub(super) routes: Routes,
    pub(super) answerers: Answerers,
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
        let connection = Connection { outbox, routes, answerers: Answerers::default() };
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
    /// The revision of the protocol that the server speaks.
    pub async fn version(&self) -> Result<String> {
        String::from_utf8(self.ask(Endpoint::Version).await?.into()).map_err(Error::unexpected)
    }

    /// Starts a container, which ends when its handle is dropped or the connection is lost.
    pub async fn run(&self, run: &Run) -> Result<Container> {
        Container::join(self.clone(), self.open(&Endpoint::Run(Box::new(run.clone())))).await
    }

    /// Joins a running container or a hosted agent, and wakes a parked one. Dropping the handle only leaves.
    pub async fn attach(&self, attach: &Attach) -> Result<Container> {
        Container::join(self.clone(), self.open(&Endpoint::Attach(attach.clone()))).await
    }

    /// Whether this account can run the server's image of this name. An empty digest matches any.
    pub async fn has_image(&self, name: &str, digest: &str) -> Result<bool> {
        let answer = self.ask(Endpoint::CheckImage(ImageName { name: name.into(), digest: digest.into() })).await?;
        let availability: Availability = serde_json::from_slice(&body(answer)?).map_err(Error::unexpected)?;
        Ok(availability == Availability::Available)
    }

    /// This account's.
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

    fn open(&self, endpoint: &Endpoint) -> OpenedScope {
        self.routes.open_scope(&self.outbox, endpoint, self.answerers.clone())
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
